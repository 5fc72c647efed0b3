#!/usr/bin/env bash
# Trains nano into WORK/nano, in about three hours on two cores. Run it again to resume.
set -euo pipefail
if [ $# -ne 4 ]; then
    echo "Usage: $0 SENTENCES CLIPS CMUDICT WORK" >&2
    exit 2
fi
sentences=$1 clips=$2 cmudict=$3 work=$4
here=$(dirname "$0")
rare_tags=(cry snore sneeze yawn burp)

[ -f "$work/lexicon/lexicon_guesser.safetensors" ] ||
    python "$here/make_lexicon.py" --sentences "$sentences" --words "$cmudict" --output_dir "$work/lexicon"
python "$here/make_corpus.py" --sentences "$sentences" --clips "$clips" --lexicon "$work/lexicon" \
    --output_dir "$work/corpus" --rows "${ROWS:-6016}"
ditar prepare --train_file "$work/corpus/train.jsonl" --output_dir "$work/all" --fit_codec

# As in the paper, pretraining has the common tags and fine-tuning brings the long tail.
python "$here/thin_tags.py" --prepared "$work/all" --output_dir "$work/common" --tags "${rare_tags[@]}" --rows_per_tag 0
shared=(--muon --learning_rate 3e-3 --weight_decay 0.1 --per_device_train_batch_size 22 --join_probability 0.25
    --save_steps 100 --resume_from_checkpoint last)
python "$here/../pretrain.py" "${shared[@]}" --preset nano --lexicon "$work/lexicon" --train_file "$work/common" \
    --output_dir "$work/pretrained" --max_steps "${PRETRAIN_STEPS:-700}" --warmup_steps 40 \
    --lr_scheduler_type constant_with_warmup
steps=${FINETUNE_STEPS:-1600}
python "$here/../sft.py" "${shared[@]}" --model_name_or_path "$work/pretrained" --train_file "$work/all" \
    --output_dir "$work/finetuned" --max_steps "$steps" --warmup_steps 15 --lr_scheduler_type warmup_stable_decay \
    --lr_scheduler_kwargs "{\"num_decay_steps\": $((steps * 3 / 4)), \"decay_type\": \"linear\"}" \
    --min_tag_share 0.035 --tag_boosts "${rare_tags[@]/%/=1.4}"

if [ ! -f "$work/nano/vocoder.safetensors" ]; then
    python "$here/release.py" "$work/finetuned" "$work/nano"
    python "$here/../train_vocoder.py" --model "$work/nano" --train_file "$work/corpus/train.jsonl" \
        --prepared "$work/all" --max_steps "${VOCODER_STEPS:-2400}"
fi
