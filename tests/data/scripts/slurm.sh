#!/bin/bash
#SBATCH --job-name=gpt
#SBATCH --nodes=4

source ~/environment.sh
case $SLURM_NNODES in
    1|2) MICRO=8 ;;
    *) MICRO=2 ;;
esac
samples=64_000

log() { echo "$(date): $1" >> log.txt; }

OPTIONS=" \
    --micro-batch-size $MICRO \
    --global-batch-size 64 \
    --rampup-batch-size 16 16 4800 \
    --seq-length 2048 \
    --train-samples ${samples} \
    "
OPTIONS="$OPTIONS --lr 1e-3 --lr-warmup-samples 3200 --lr-decay-style WSD"
OPTIONS+=" --lr-wsd-decay-samples 6400 --lr-wsd-decay-style linear"

cat <<EOT > notes.txt
Don't use --lr 5 here.
EOT

for attempt in 1 2 3; do
    log "attempt $attempt"
    export CMD="`pwd`/pretrain_gpt.py $OPTIONS"
    srun --wait=60 bash -c "torchrun --node_rank \$SLURM_PROCID $CMD" 2>&1 | tee log.txt && break
done
