"""The command line that the training scripts share."""

from __future__ import annotations

import argparse
from pathlib import Path


def create_training_parser(description: str, steps: int, batch: int, learning_rate: float) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+", help="directories with labels/ and images/, real or synthetic")
    parser.add_argument("-o", "--models", type=Path, required=True, help="output directory for the network")
    parser.add_argument(
        "--work", type=Path, default=Path(__file__).parent / "work", help="cache of masks and checkpoints"
    )
    parser.add_argument("--start", type=Path, help="models directory to fine-tune, instead of ImageNet weights")
    parser.add_argument("--name", default="custom", help="model name that scenes record")
    parser.add_argument("--steps", type=int, default=steps, help="training steps")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="time limit for training")
    parser.add_argument("--batch", type=int, default=batch, help="batch size")
    parser.add_argument("--rate", type=float, default=learning_rate, help="peak learning rate")
    parser.add_argument("--synthetic-share", type=float, default=0.5, help="synthetic fraction of each batch, if any")
    return parser


def create_crown_parser(description: str, learning_rate: float) -> argparse.ArgumentParser:
    parser = create_training_parser(description, steps=3000, batch=8, learning_rate=learning_rate)
    parser.add_argument("--crop", type=int, default=256, help="crop size in pixels, a multiple of 32")
    parser.add_argument(
        "--partial-share", type=float, default=0.3, help="fraction of real samples taken from partly labelled images"
    )
    parser.add_argument("--boundary-weight", type=float, default=0.5, help="weight of the boundary loss")
    return parser
