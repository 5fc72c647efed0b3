# accelerate launch --config_file examples/accelerate/multi_gpu.yaml --num_processes 8 examples/sft.py --bf16 ...
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_machines: 1
num_processes: 2
