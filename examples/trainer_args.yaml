# Arguments of transformers' Trainer. The run in train.log warmed up for only half as long.
learning_rate: 3.0e-4
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr: 3.0e-5}
warmup_steps: 200
max_steps: 2000
per_device_train_batch_size: 8
