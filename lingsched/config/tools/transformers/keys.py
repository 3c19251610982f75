"""The names of the Trainer's arguments, and which of them identify a config as the Trainer's."""

from collections.abc import Collection

from lingsched.config.tools.common.tool import Keys

# The fields of `Seq2SeqTrainingArguments`.
_CURRENT_KEYS = """
    accelerator_config activation_checkpointing activation_checkpointing_kwargs adam_beta1
    adam_beta2 adam_epsilon auto_find_batch_size average_tokens_across_devices batch_eval_metrics
    bf16 bf16_full_eval data_seed dataloader_drop_last dataloader_in_order
    dataloader_multiprocessing_context dataloader_num_workers dataloader_persistent_workers
    dataloader_pin_memory dataloader_prefetch_factor ddp_backend ddp_broadcast_buffers
    ddp_bucket_cap_mb ddp_find_unused_parameters ddp_static_graph ddp_timeout debug deepspeed
    disable_tqdm do_eval do_predict do_train enable_jit_checkpoint eval_accumulation_steps
    eval_delay eval_do_concat_batches eval_on_start eval_steps eval_strategy eval_use_gather_object
    fp16 fp16_full_eval fsdp fsdp_config full_determinism generation_config generation_max_length
    generation_num_beams gradient_accumulation_steps gradient_checkpointing
    gradient_checkpointing_kwargs greater_is_better hub_always_push hub_model_id hub_private_repo
    hub_revision hub_strategy hub_token ignore_data_skip include_for_metrics
    include_num_input_tokens_seen label_names label_smoothing_factor learning_rate
    length_column_name liger_kernel_config load_best_model_at_end local_rank log_level
    log_level_replica log_on_each_node logging_first_step logging_nan_inf_filter logging_steps
    logging_strategy lr_scheduler_kwargs lr_scheduler_type max_grad_norm max_steps
    metric_for_best_model neftune_noise_alpha num_train_epochs optim optim_args
    optim_target_modules output_dir parallelism_config per_device_eval_batch_size
    per_device_train_batch_size predict_with_generate prediction_loss_only project push_to_hub
    remove_unused_columns report_to restore_callback_states_from_checkpoint resume_from_checkpoint
    run_name save_on_each_node save_only_model save_steps save_strategy save_total_limit seed
    skip_memory_metrics sortish_sampler tf32 torch_compile torch_compile_backend torch_compile_mode
    torch_empty_cache_steps trackio_bucket_id trackio_space_id trackio_static_space_id
    train_sampling_strategy use_cache use_cpu use_liger_kernel warmup_steps weight_decay
"""
_V4_ONLY_KEYS = """
    _n_gpu adafactor dispatch_batches evaluation_strategy fp16_backend fp16_opt_level
    fsdp_min_num_params fsdp_transformer_layer_cls_to_wrap group_by_length half_precision_backend
    include_inputs_for_metrics include_tokens_per_second jit_mode_eval logging_dir mp_parameters
    no_cuda overwrite_output_dir past_index per_gpu_eval_batch_size per_gpu_train_batch_size
    push_to_hub_model_id push_to_hub_organization push_to_hub_token ray_scope save_safetensors
    split_batches torchdynamo tpu_metrics_debug tpu_num_cores use_ipex use_legacy_prediction_loop
    use_mps_device warmup_ratio
"""
# Added by transformers' example scripts, and by most scripts derived from them.
_EXAMPLE_SCRIPT_KEYS = """
    block_size cache_dir config_name dataset_config_name dataset_name max_eval_samples
    max_seq_length max_train_samples model_name_or_path model_revision overwrite_cache
    preprocessing_num_workers task_name test_file tokenizer_name torch_dtype train_file
    trust_remote_code use_fast_tokenizer validation_file validation_split_percentage
"""
ALL_KEYS = frozenset((_CURRENT_KEYS + _V4_ONLY_KEYS + _EXAMPLE_SCRIPT_KEYS).split())

SCHEDULE_KEYS = frozenset(
    {"learning_rate", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio"}
)

_SAVED_KEYS = {"_n_gpu", "distributed_state", "global_world_size", "swift_version"}
_UNIQUE_KEYS = {"per_device_train_batch_size", "per_gpu_train_batch_size", "lr_scheduler_kwargs"}
# These are evidence only together with a schedule key, since `trainer_state.json` has them too.
_TYPICAL_KEYS = {
    *("num_train_epochs", "per_device_eval_batch_size", "overwrite_output_dir"),
    *("eval_strategy", "evaluation_strategy", "save_strategy", "logging_strategy"),
    *("save_total_limit", "load_best_model_at_end", "metric_for_best_model"),
}
# Scripts with a custom training loop reuse the Trainer's names, but use this key for their length.
_CUSTOM_LOOP_KEYS = {"max_train_steps"}


def are_saved(names: Collection[str]) -> bool:
    """Whether a program wrote the arguments, with all their defaults, and not a person."""
    return bool(_SAVED_KEYS & set(names)) or 2 * len(ALL_KEYS & set(names)) > len(
        _CURRENT_KEYS.split()
    )


def match_trainer(keys: Keys) -> bool:
    """Whether a config has keys that are unique to the Trainer, or only the Trainer's keys."""
    top = {key for key in keys if "." not in key}
    if top & _CUSTOM_LOOP_KEYS:
        return False
    # mead has `lr_scheduler_type` too, but not `learning_rate`.
    if top & _UNIQUE_KEYS or top >= {"learning_rate", "lr_scheduler_type"}:
        return True
    if not top & SCHEDULE_KEYS or "learning_rate.cls" in keys:
        return False
    return bool(top & _TYPICAL_KEYS) or (top <= ALL_KEYS and top != {"learning_rate"})
