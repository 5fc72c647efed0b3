import ditar_hf


class DiTARConfig(ditar_hf.DiTARConfig):
    pass
