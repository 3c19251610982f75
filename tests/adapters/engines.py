"""Trains one plan under DeepSpeed and FSDP2, in one of two processes, and prints each outcome.

Run as `python -m tests.adapters.engines RANK FOLDER [CASE...]`. An outcome is the largest distance
from the weights of a plain loop that does not use lingsched, or the text of a refusal.

DeepSpeed, FSDP2 and the trainers are real. On a CPU they need the stand-ins in `set_up`.
"""

import contextlib
import functools
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from unittest import mock

import torch

import lingsched
from lingsched.adapters.torch import Scheduler, optimizer

UPDATES = 12
SAVED_AT = 7
# An update is 2 processes times 2 accumulated batches of 2 examples.
ACCUMULATE = 2
MICRO_BATCH = 2
BATCH = 8
CLIP_NORM = 0.5
# The dev loss never improves. It is given after every second update, so the rate halves at these.
DROPS = (6, 10)
LINE = {"cls": "Linear", "start": [0, 0.02], "limit": [UPDATES, 0.008]}
PLAN = {
    "run": {"length": UPDATES},
    "schedules": {
        "learning_rate": {"cls": "Product", "schedules": [LINE, {"cls": "DevBased", "window": 4}]},
        "weight_decay": {"cls": "Linear", "start": [0, 0.0], "limit": [UPDATES, 2.4]},
    },
    "optimizer": {
        "name": "adamw",
        "epsilon": 1e-3,  # Large enough that the size of a gradient, and so its clipping, matters.
        "clip_norm": CLIP_NORM,
        "groups": [{"ndim": 1, "weight_decay": 0}, {"match": "first", "lr_scale": 3}],
    },
}


def plan_params(run=None, **section):
    config = PLAN | {"optimizer": PLAN["optimizer"] | section}
    return lingsched.from_dict(config | {"run": PLAN["run"] | (run or {})})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first = torch.nn.Linear(4, 6)
        self.last = torch.nn.Linear(6, 4)

    def forward(self, x, labels=None):
        loss = (self.last(self.first(x).tanh()) - x).square().mean()
        return {"loss": loss if self.training else loss * 0 + 1}


def examples():
    """Every second update's gradient is far above `CLIP_NORM`, and the others are below it."""
    x = torch.randn(UPDATES, BATCH, 4, generator=torch.Generator().manual_seed(1))
    return (x * torch.tensor([0.2, 8.0] * (UPDATES // 2)).view(-1, 1, 1)).flatten(0, 1)


def own_batches(step):
    rank = torch.distributed.get_rank()
    return examples().view(UPDATES, ACCUMULATE, 2, MICRO_BATCH, 4)[step, :, rank]


def expected(clip_norm=CLIP_NORM, factory=torch.optim.AdamW):
    model = Model()
    members = [[model.first.bias, model.last.bias], [model.first.weight], [model.last.weight]]
    adamw = factory([{"params": weights} for weights in members], eps=1e-3)
    for step, batch in enumerate(examples().split(BATCH)):
        rate = (0.02 - 0.001 * step) * 0.5 ** sum(step >= drop for drop in DROPS)
        for group, scale, decays in zip(adamw.param_groups, (1, 3, 1), (0, 1, 1), strict=True):
            group.update(lr=rate * scale, weight_decay=0.2 * step * decays)
        adamw.zero_grad()
        model(batch)["loss"].backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        adamw.step()
    return model


def distance(model, **reference):
    import deepspeed

    wanted = dict(expected(**reference).named_parameters())
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        gaps = []
        for name, weight in model.named_parameters():
            whole = weight.full_tensor() if hasattr(weight, "full_tensor") else weight
            gaps.append((whole - wanted[name]).abs().max().item())
    return max(gaps)


def zero_config(stage, **more):
    # The default buckets take gigabytes.
    zero = {"stage": stage, "reduce_bucket_size": 1000, "allgather_bucket_size": 1000}
    return {"zero_optimization": zero | more.pop("zero", {}), **more}


def engine_config(stage, **more):
    batches = {"train_batch_size": BATCH, "gradient_accumulation_steps": ACCUMULATE}
    return zero_config(stage, **batches | more)


# DeepSpeed alone.


def train_engine(engine, scheduler, steps):
    for step in steps:
        for batch in own_batches(step):
            engine.backward(engine(batch)["loss"])
            engine.step()
        assert scheduler.last_epoch == step + 1
        if step % 2:
            scheduler.observe(1.0)


def alone(folder, stage, plan=None, reference=None, initialize_arguments=None, **config):
    """Trains without a break, and again from a checkpoint."""
    from lingsched.adapters.deepspeed import initialize

    gaps = []
    for start in (0, SAVED_AT):
        model = Model()
        engine, _, _, scheduler = initialize(
            plan or plan_params(),
            model=model,
            config=engine_config(stage, **config),
            **initialize_arguments or {},
        )
        if start == 0:
            train_engine(engine, scheduler, range(SAVED_AT))
            engine.save_checkpoint(folder)
        else:
            engine.load_checkpoint(folder)
        train_engine(engine, scheduler, range(SAVED_AT, UPDATES))
        gaps.append(distance(model, **reference or {}))
    return max(gaps)


def partitioned_from_the_start(folder):
    """Under `zero.Init`, a weight is empty by the time that the groups are made."""
    import deepspeed

    from lingsched.adapters.deepspeed import initialize

    model = Model()
    deepspeed.zero.Init(module=model, dtype=torch.float32, config_dict_or_path=engine_config(3))
    assert model.first.weight.ndim == 1
    engine, _, _, scheduler = initialize(plan_params(), model=model, config=engine_config(3))
    train_engine(engine, scheduler, range(UPDATES))
    return distance(model)


def overflowing(folder, stage):
    """Returns the schedule's step and Adam's, after four updates of which one overflows."""
    from lingsched.adapters.deepspeed import initialize

    config = engine_config(stage, fp16={"enabled": True, "initial_scale_power": 4})
    engine, wrapped, _, scheduler = initialize(plan_params(), model=Model(), config=config)
    for step, factor in enumerate([1, torch.inf, 1, 1]):
        for batch in own_batches(2 * step):
            engine.backward(engine(batch.half())["loss"] * factor)
            engine.step()
    counts = {int(entry["step"]) for entry in wrapped.optimizer.state.values()}
    return [scheduler.last_epoch, *counts]


def bfloat16_without_zero(folder):
    """The engine calls the optimizer once while it is built, which must not count."""
    from lingsched.adapters.deepspeed import initialize

    config = engine_config(0, bf16={"enabled": True})
    engine, wrapped, _, scheduler = initialize(plan_params(), model=Model(), config=config)
    for batch in own_batches(0):
        engine.backward(engine(batch.bfloat16())["loss"])
        engine.step()
    return [scheduler.last_epoch, *{int(e["step"]) for e in wrapped.optimizer.state.values()}]


def pipeline_without_zero(folder):
    import deepspeed

    from lingsched.adapters.deepspeed import initialize

    layers = [torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)]
    model = deepspeed.PipelineModule(layers, num_stages=2, loss_fn=torch.nn.MSELoss())
    initialize(plan_params(groups=[]), model=model, config=engine_config(0))


def passed_straight(folder, stage, own_optimizer=False, **config):
    import deepspeed

    model = Model()
    plan = plan_params().Instantiate()
    if own_optimizer:
        built = torch.optim.AdamW([{"params": [weight]} for weight in model.parameters()])
        scheduler = Scheduler(built, plan["learning_rate"])
    else:
        built, scheduler = optimizer(plan, model.named_parameters())
    config = engine_config(stage, zero_allow_untested_optimizer=True, **config)
    engine, *_ = deepspeed.initialize(model=model, optimizer=built, config=config)
    train_engine(engine, scheduler, range(UPDATES))
    return scheduler.last_epoch if own_optimizer else distance(model)


def pipeline_stages(folder):
    """Each process holds one layer, so the norm and the groups need both."""
    whole = Model()
    name = ["first", "last"][torch.distributed.get_rank()]
    stage = [(path, w) for path, w in whole.named_parameters() if path.startswith(name)]
    world = torch.distributed.group.WORLD
    built, scheduler = optimizer(plan_params().Instantiate(), stage, process_group=world)
    for step, batch in enumerate(examples().split(BATCH)):
        whole.zero_grad()
        whole(batch)["loss"].backward()
        built.step()
        for source, layer in enumerate([whole.first, whole.last]):
            for weight in layer.parameters():
                torch.distributed.broadcast(weight.data, source)
        if step % 2:
            scheduler.observe(1.0)
    return distance(whole)


# accelerate and the Trainer.


@contextlib.contextmanager
def fresh_accelerate(distributed_type="MULTI_CPU"):
    """On a CPU accelerate would see one process, and would use DDP in place of FSDP."""
    import accelerate

    def stay_on_cpu(state):
        state.device = torch.device("cpu")

    kind = accelerate.DistributedType[distributed_type]
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    with (
        mock.patch.dict(os.environ),
        mock.patch.object(accelerate.PartialState, "_prepare_backend", return_value=("gloo", kind)),
        mock.patch.object(accelerate.PartialState, "set_device", stay_on_cpu),
    ):
        try:
            yield
        finally:
            accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
            accelerate.state.GradientState._reset_state()


def under_accelerate(folder, stage, steps_scheduler=True, **config):
    import accelerate

    gaps = []
    for start in (0, SAVED_AT):
        with fresh_accelerate():
            settings = engine_config(stage, train_micro_batch_size_per_gpu=MICRO_BATCH, **config)
            plugin = accelerate.DeepSpeedPlugin(hf_ds_config=settings)
            accelerator = accelerate.Accelerator(deepspeed_plugin=plugin)
            model = Model()
            parts = optimizer(plan_params().Instantiate(), model.named_parameters())
            engine, built, scheduler = accelerator.prepare(model, *parts)
            if start > 0:
                accelerator.load_state(folder)
            for step in range(start, UPDATES):
                for batch in own_batches(step):
                    with accelerator.accumulate(engine):
                        accelerator.backward(engine(batch)["loss"])
                        built.step()
                        if steps_scheduler:
                            scheduler.step()
                if step % 2:
                    scheduler.observe(1.0)
                if step + 1 == SAVED_AT:
                    accelerator.save_state(folder)
            gaps.append(distance(model))
    return max(gaps)


def under_trainer(folder, distributed_type="MULTI_CPU", plan=None, **arguments):
    import transformers

    from lingsched.adapters.transformers import attach

    class InOrder(transformers.Trainer):
        def _get_train_sampler(self, dataset=None):
            return torch.utils.data.SequentialSampler(self.train_dataset)

    gaps = []
    for checkpoint in (None, f"{folder}/checkpoint-{SAVED_AT}"):
        with fresh_accelerate(distributed_type):
            args = transformers.TrainingArguments(
                str(folder),
                per_device_train_batch_size=MICRO_BATCH,
                gradient_accumulation_steps=ACCUMULATE,
                num_train_epochs=1,
                eval_strategy="steps",
                eval_steps=2,
                save_strategy="no" if checkpoint else "steps",
                save_steps=SAVED_AT,
                logging_steps=1,
                report_to=[],
                disable_tqdm=True,
                **json.loads(json.dumps(arguments)),
            )
            data = [{"x": x, "labels": 0} for x in examples()]
            model = Model()
            trainer = InOrder(model, args, train_dataset=data, eval_dataset=data[:4])
            attach(trainer, plan or plan_params())
            trainer.train(resume_from_checkpoint=checkpoint)
            rates = [row["learning_rate"] for row in trainer.state.log_history if "loss" in row]
            assert abs(rates[-1] - 0.009 / 4) < 1e-12, rates
            gaps.append(distance(model))
    return max(gaps)


def trainer_with_deepspeed(folder, stage, **config):
    automatic = dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_clipping"], "auto")
    # transformers 4.57 takes a config that says nothing of fp16 to have it.
    automatic |= {"gradient_accumulation_steps": "auto", "fp16": {"enabled": False}}
    return under_trainer(folder, deepspeed=zero_config(stage, **automatic, **config))


def trainer_with_fsdp2(folder, state_dict_type):
    config = {"version": 2, "fsdp_version": 2, "state_dict_type": state_dict_type}
    return under_trainer(folder, "MULTI_GPU", fsdp="full_shard", fsdp_config=config)


# Lightning.


def under_lightning(folder, new_strategy, shards=False, limit_train_batches=None):
    import lightning
    from lightning.pytorch.plugins.environments import LightningEnvironment

    from lingsched.adapters.lightning import configure_optimizers

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def configure_model(self):
            if shards:
                mesh = self.device_mesh["data_parallel"]
                torch.distributed.fsdp.fully_shard(self.model, mesh=mesh)

        def training_step(self, batch):
            return self.model(batch)["loss"]

        def validation_step(self, batch):
            self.log("val_loss", self.model(batch)["loss"])

        def configure_optimizers(self):
            return configure_optimizers(self, plan_params(), monitor="val_loss")

    gaps = []
    for checkpoint in (None, f"{folder}/{SAVED_AT}.ckpt"):
        saver = lightning.pytorch.callbacks.ModelCheckpoint(
            folder, "{step}", every_n_train_steps=SAVED_AT, auto_insert_metric_name=False
        )
        trainer = lightning.Trainer(
            accelerator="cpu",
            devices=2,
            strategy=new_strategy(),
            plugins=[LightningEnvironment()],
            max_epochs=1,
            limit_train_batches=limit_train_batches,
            accumulate_grad_batches=ACCUMULATE,
            val_check_interval=2 * ACCUMULATE,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
            callbacks=[] if checkpoint else [saver],
            enable_checkpointing=not checkpoint,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        # Lightning restarts a loader from its first batch, whatever the checkpoint's step.
        steps = [*range(SAVED_AT if checkpoint else 0, UPDATES), *range(UPDATES)][:UPDATES]
        data = torch.cat([own_batches(step).flatten(0, 1) for step in steps])
        loaders = [torch.utils.data.DataLoader(x, MICRO_BATCH) for x in (data, data[:2])]
        module = Module()
        trainer.fit(module, *loaders, ckpt_path=checkpoint)
        gaps.append(distance(module.model))
    return max(gaps)


def lightning_with_deepspeed(folder, stage, limit_train_batches=None, **config):
    import deepspeed
    from lightning.pytorch import strategies

    class OnCpu(strategies.DeepSpeedStrategy):
        """Lightning's own requires CUDA."""

        def setup_environment(self):
            strategies.DDPStrategy.setup_environment(self)

        def setup_distributed(self):
            self.set_world_ranks()

        def _setup_model_and_optimizer(self, model, optimizer, lr_scheduler=None):
            return deepspeed.initialize(
                config=self.config, model=model, optimizer=optimizer, lr_scheduler=lr_scheduler
            )[:2]

    def new_strategy():
        return OnCpu(config=zero_config(stage, **config))

    return under_lightning(folder, new_strategy, limit_train_batches=limit_train_batches)


def lightning_with_fsdp2(folder, is_distributed):
    from lightning.pytorch.strategies import ModelParallelStrategy

    def new_strategy():
        return ModelParallelStrategy(2, 1, save_distributed_checkpoint=is_distributed)

    return under_lightning(folder, new_strategy, shards=True)


def case(function, *args, **kwargs):
    return lambda folder: function(folder, *args, **kwargs)


OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
COMPETITOR = {"type": "WarmupLR", "params": {}}
ADAMW_IN_A_GROUP = [{"ndim": 1, "name": "adam", "weight_decay": 0}, PLAN["optimizer"]["groups"][1]]
# Each of these must give the weights of the plain loop.
RIGHT = {
    **{f"alone-{stage}": case(alone, stage) for stage in (0, 1, 2, 3)},
    "alone-offload": case(alone, 2, zero=OFFLOAD),
    "alone-offload-3": case(alone, 3, zero=OFFLOAD),
    "alone-mixed": case(alone, 2, plan_params(groups=ADAMW_IN_A_GROUP), zero=OFFLOAD),
    "alone-unclipped": case(alone, 2, plan_params(clip_norm=None), {"clip_norm": torch.inf}),
    "alone-custom": case(
        alone,
        3,
        plan_params(name="custom"),
        {"factory": functools.partial(torch.optim.NAdam, decoupled_weight_decay=True)},
        {"factory": torch.optim.NAdam, "optimizer_options": {"decoupled_weight_decay": True}},
    ),
    "zero-init": partitioned_from_the_start,
    "straight": case(passed_straight, 2, gradient_clipping=CLIP_NORM),
    "pipeline": pipeline_stages,
    "accelerate-2": case(under_accelerate, 2),
    "accelerate-3": case(under_accelerate, 3, steps_scheduler=False),
    "accelerate-offload": case(under_accelerate, 2, zero=OFFLOAD),
    **{f"trainer-{stage}": case(trainer_with_deepspeed, stage) for stage in (2, 3)},
    **{f"lightning-{stage}": case(lightning_with_deepspeed, stage) for stage in (2, 3)},
    "trainer-fsdp2-sharded": case(trainer_with_fsdp2, "SHARDED_STATE_DICT"),
    "trainer-fsdp2-full": case(trainer_with_fsdp2, "FULL_STATE_DICT"),
    "lightning-fsdp2-sharded": case(lightning_with_fsdp2, True),
    "lightning-fsdp2-full": case(lightning_with_fsdp2, False),
}
OTHERS = {
    **{f"overflow-{stage}": case(overflowing, stage) for stage in (0, 2, 3)},
    "own-optimizer": case(passed_straight, 3, own_optimizer=True),
    "straight-unclipped": case(passed_straight, 2),
    "straight-scheduler": case(
        passed_straight, 2, gradient_clipping=CLIP_NORM, scheduler=COMPETITOR
    ),
    "lamb": case(alone, 1, plan_params(name="lamb")),
    "lars": case(alone, 2, plan_params(name="lars")),
    "muon": case(alone, 3, plan_params(groups=[{"ndim": 2, "name": "muon"}])),
    "adafactor": case(
        alone,
        2,
        plan_params(name="custom", epsilon=None),
        initialize_arguments={"factory": torch.optim.Adafactor},
    ),
    "scheduler": case(alone, 2, scheduler=COMPETITOR),
    "batch": case(alone, 2, plan_params(run={"batch_size": 16})),
    "accumulate": case(alone, 2, plan_params(accumulate=4)),
    "trainer-optimizer": case(trainer_with_deepspeed, 2, optimizer={"type": "AdamW"}),
    "lightning-scheduler": case(lightning_with_deepspeed, 2, scheduler=COMPETITOR),
    "lightning-uneven": case(lightning_with_deepspeed, 2, limit_train_batches=23),
    "bfloat16-0": bfloat16_without_zero,
    "pipeline-0": pipeline_without_zero,  # Last, since DeepSpeed keeps its topology in a global.
}


def set_up(rank, folder):
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    # The processes meet through a file, and gloo listens on loopback only.
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
    os.environ.update(DS_ACCELERATOR="cpu")
    sys.path.append(os.path.join(sys.prefix, "tools"))
    torch.set_num_threads(1)
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/group", rank=int(rank), world_size=2
    )
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would be compiled.
    deepspeed.init_distributed("gloo")
    # Whether DeepSpeed allows float16 on a CPU depends on the model of the CPU.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True


def main(rank, folder, *names):
    set_up(rank, folder)
    # A warning from lingsched would mean that something was amiss.
    warnings.filterwarnings("error", category=UserWarning, module=r"lingsched\.|__main__")
    cases = RIGHT | OTHERS
    outcomes = {}
    for name in names or cases:
        try:
            outcomes[name] = cases[name](Path(folder, name))
        except lingsched.ConfigError as error:
            outcomes[name] = f"refused: {error}"
        except Exception:
            outcomes[name] = traceback.format_exc()
    Path(folder, f"outcomes-{rank}.json").write_text(json.dumps(outcomes))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
