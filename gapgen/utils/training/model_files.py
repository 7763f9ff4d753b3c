"""The filenames of a trained model, in the layout of diffusers. This module imports no torch."""

CONFIG_FILENAME = "config.json"
WEIGHTS_FILENAME = "diffusion_pytorch_model.safetensors"
TRAINING_RECORD_FILENAME = "training.json"
