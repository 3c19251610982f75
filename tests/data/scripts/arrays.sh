#!/bin/bash
# A small GPT, with its flags in arrays.
set -euo pipefail

CHECKPOINTS=$1
BATCH=$((4 * 8))
LR=${LR:-3e-4}

MODEL_ARGS=(
    --num-layers 12
    --seq-length 1024  # tokens
)
TRAINING_ARGS=(
    --micro-batch-size 4
    --global-batch-size $BATCH
    --train-iters 1000
    --lr "$LR"
    --min-lr=3e-5
    --lr-decay-style cosine
    --lr-warmup-iters 100
    --weight-decay 0.1
)
UNUSED_ARGS=(--lr 1)

if [ "$(hostname)" = login ]; then
    MODEL_ARGS+=(--bf16)
fi

torchrun --nproc_per_node 8 --max_restarts 0 pretrain_gpt.py \
    "${MODEL_ARGS[@]}" \
    "${TRAINING_ARGS[@]}" \
    --save "$CHECKPOINTS"
