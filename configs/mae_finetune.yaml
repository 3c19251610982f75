# Fine-tuning ViT-Base on ImageNet with layer-wise decay, from facebookresearch/mae: FINETUNE.md,
# the defaults of main_finetune.py, and util/lr_decay.py.
# The patterns assume the names of timm's vit_base_patch16_224, which has 12 blocks: cls_token,
# pos_embed, patch_embed.proj.weight, blocks.0.attn.qkv.weight, fc_norm.weight and head.weight.
version: 1
run:
  length: 100 epochs
  steps_per_epoch: 1251       # 1,281,167 images, without the last, short batch
  batch_size: 1024
schedules:
  learning_rate:
    cls: WarmupCosineDecay
    peak: 2e-3                # 5e-4 for each 256 of the batch
    warmup: 5 epochs
    final: 1e-6
optimizer:
  name: adamw
  weight_decay: 0.05
  exclude: [bias, norm, cls_token, pos_embed]
  groups:
    # The head has the whole rate, so the highest block is already one layer down.
    - {match: 'blocks/(\d+)/', lr_scale: 0.65, layer_decay: 0.65}
    - {match: cls_token|pos_embed|patch_embed, lr_scale: 0.003697205891}    # 0.65^(12 + 1)
