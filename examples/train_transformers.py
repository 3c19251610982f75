"""Trains a tiny GPT-2 to count, with the Trainer: python -m examples.train_transformers FOLDER.

The three lines that mention lingsched or `attach` are all that it adds to the usual script.
"""

import sys

from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import lingsched
from lingsched.adapters.transformers import attach

VOCABULARY = 32
sequences = [[(start + i) % VOCABULARY for i in range(8)] for start in range(128)]
data = [{"input_ids": tokens, "labels": tokens} for tokens in sequences]

config = GPT2Config(
    vocab_size=VOCABULARY, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
)
args = TrainingArguments(sys.argv[1], num_train_epochs=4, logging_steps=1, save_strategy="epoch")
trainer = Trainer(GPT2LMHeadModel(config), args, train_dataset=data)
attach(trainer, lingsched.load("examples/any_trainer.yaml"))
trainer.train()
