"""Training programs that know nothing of being recorded.

`python -m tests._recording.programs FOLDER NAME...` runs each in a process of its own, and saves
its weights as `NAME.pt`. Any `run.jsonl` in the folder then becomes `NAME.jsonl`.
"""

import math
import multiprocessing
import os
import sys
from pathlib import Path

import torch

UPDATES = 12
RESUMED_AT = 7
OVERFLOWS = (0, 4, 5)


def rate(step):
    return 0.01 * (1 + math.cos(step / 5)) + 0.001


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(4, 4)

    def forward(self, x, labels=None):
        return {"loss": (self.layer(x).tanh() - x).square().mean()}


def examples(count):
    return torch.randn(count, 4, generator=torch.Generator().manual_seed(1))


def two_groups(model):
    return [{"params": [model.layer.weight]}, {"params": [model.layer.bias], "weight_decay": 0}]


def train(model, optimizer, steps=range(UPDATES), step=None, scales=(1, 1)):
    for index in steps:
        for group, scale in zip(optimizer.param_groups, scales, strict=False):
            if torch.is_tensor(group["lr"]):
                group["lr"].fill_(scale * rate(index))
            else:
                group["lr"] = scale * rate(index)
        model.zero_grad()
        model(examples(UPDATES)[index])["loss"].backward()
        (step or optimizer.step)()
    return model


def by_hand():
    model = Model()
    return train(model, torch.optim.AdamW(two_groups(model), betas=(0.8, 0.95)), scales=(1, 3))


def _first_part(cls, **settings):
    model = Model()
    optimizer = cls(model.parameters(), **settings)
    train(model, optimizer, range(RESUMED_AT))
    torch.save([model.state_dict(), optimizer.state_dict()], "checkpoint.pt")
    return model


def _second_part(cls, **settings):
    model = Model()
    optimizer = cls(model.parameters(), **settings)
    for owner, state in zip([model, optimizer], torch.load("checkpoint.pt"), strict=True):
        owner.load_state_dict(state)
    return train(model, optimizer, range(RESUMED_AT, UPDATES))


def sgd():
    return _first_part(torch.optim.SGD, momentum=0.9)


def sgd_resumed():
    return _second_part(torch.optim.SGD, momentum=0.9)


def rolled_back():
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, range(RESUMED_AT))
    torch.save(optimizer.state_dict(), "checkpoint.pt")
    train(model, optimizer, range(RESUMED_AT, RESUMED_AT + 3))
    for _ in range(2):  # The second state may get the address of the one before the first.
        optimizer.load_state_dict(torch.load("checkpoint.pt"))
    return train(model, optimizer, range(RESUMED_AT, UPDATES))


def _scaled(fused):
    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu")
    for index, x in enumerate(examples(UPDATES)):
        optimizer.param_groups[0]["lr"] = rate(index)
        optimizer.zero_grad()
        scaler.scale(model(x)["loss"] * (math.inf if index in OVERFLOWS else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    return model


def scaled():
    return _scaled(fused=False)


def scaled_and_fused():
    return _scaled(fused=True)


def compiled():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    model = Model()
    optimizer = torch.optim.AdamW(model.parameters(), lr=torch.tensor(1.0))
    train(model, optimizer, step=torch.compile(lambda: optimizer.step(), backend=backend))
    model.register_buffer("graphs", torch.tensor(len(graphs)))  # Recording must add none.
    return model


class SignDescent(torch.optim.Optimizer):
    def __init__(self, weights):
        super().__init__(weights, {"lr": torch.tensor(1.0)})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad.sign()


def _compiled_whole(fullgraph):
    model = Model()
    optimizer = SignDescent(model.parameters())
    step = torch.compile(lambda: optimizer.step(), backend="eager", fullgraph=fullgraph)
    return train(model, optimizer, step=step)


def compiled_without_breaks():
    return _compiled_whole(fullgraph=False)


def full_graph():
    return _compiled_whole(fullgraph=True)


class Wrapper(torch.optim.Optimizer):
    """Its own groups are copies, which the optimizer inside does not read."""

    def __init__(self, inner):
        super().__init__([dict(group) for group in inner.param_groups], inner.defaults)
        self.inner = inner

    def step(self):
        self.inner.step()


class Subclass(torch.optim.Adam):
    def step(self):
        super().step()


def wrapped():
    model = Model()
    torch.optim.Adam(model.parameters())  # From now on, the base class's `step` has hooks too.
    inner = Subclass(model.parameters())
    return train(model, inner, step=Wrapper(inner).step)


def gan():
    """The second optimizer makes every third update, at twice the rate."""
    model = Model()
    first, second = (torch.optim.Adam([weight]) for weight in model.parameters())
    for index in range(UPDATES):
        train(model, first, [index])
        if index % 3 == 0:
            train(model, second, [index // 3], scales=[2])
    return model


def state_allocated_first():
    from torch.distributed.checkpoint.state_dict import (
        get_optimizer_state_dict,
        set_optimizer_state_dict,
    )

    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    state = get_optimizer_state_dict(model, optimizer)
    for entry in state["state"].values():
        entry["step"].fill_(RESUMED_AT)
    set_optimizer_state_dict(model, optimizer, state)
    return train(model, optimizer, range(RESUMED_AT, UPDATES))


def with_a_plan():
    """Our own optimizer writes the next update's rate as soon as one has been made."""
    import lingsched
    from lingsched.adapters.torch import optimizer

    line = {"cls": "Linear", "start": [0, 0.02], "limit": [UPDATES, 0.008]}
    section = {"name": "muon", "groups": [{"ndim": 1, "name": "adamw", "lr_scale": 3}]}
    plan = lingsched.from_dict({"schedules": {"learning_rate": line}, "optimizer": section})
    model = Model()
    built, _ = optimizer(plan.Instantiate(), model.named_parameters())
    return train(model, built, scales=())


def copied_with_its_class():
    import cloudpickle

    model = Model()
    optimizer = SignDescent(model.parameters())
    train(model, optimizer, range(RESUMED_AT))
    model, optimizer = cloudpickle.loads(cloudpickle.dumps((model, optimizer)))
    return train(model, optimizer, range(RESUMED_AT, UPDATES))


def hook_fails():
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    optimizer.param_groups[0]["step"] = "not a count"
    return train(model, optimizer)


def _trainer(accumulate=1, resume=None):
    import transformers

    args = transformers.TrainingArguments(
        f"out-{accumulate}",
        max_steps=UPDATES,
        learning_rate=0.01,
        warmup_steps=4,
        weight_decay=0.1,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=accumulate,
        save_steps=RESUMED_AT,
        report_to=[],
        use_cpu=True,
        disable_tqdm=True,
    )
    rows = [{"x": x, "labels": 0.0} for x in examples(100)]
    trainer = transformers.Trainer(Model(), args, train_dataset=rows)
    trainer.train(resume_from_checkpoint=resume)
    return trainer.model


def trainer():
    return _trainer()


def trainer_accumulating():
    return _trainer(accumulate=3)


def trainer_resumed():
    return _trainer(resume=f"out-1/checkpoint-{RESUMED_AT}")


def lightning():
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(batch)["loss"]

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), lr=1)
            scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    module = Module()
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    fitter = lightning.Trainer(max_epochs=1, accumulate_grad_batches=2, accelerator="cpu", **quiet)
    fitter.fit(module, torch.utils.data.DataLoader(examples(2 * UPDATES)))
    return module


def _deepspeed(rank, name, stage, resumes):
    from tests.adapters.engines import engine_config, set_up

    Path(name).mkdir(exist_ok=True)
    set_up(str(rank), os.path.abspath(name))
    import deepspeed

    model = Model()
    optimizer = torch.optim.SGD(two_groups(model), lr=1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, [rate, lambda step: 3 * rate(step)])
    config = engine_config(stage, zero_allow_untested_optimizer=True)
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, lr_scheduler=scheduler, config=config
    )
    if resumes:
        engine.load_checkpoint(f"zero-{stage}")
    for step in range(engine.global_steps, UPDATES):
        if step == RESUMED_AT and not resumes:
            engine.save_checkpoint(f"zero-{stage}")
        for batch in examples(8).view(2, 2, 2, 4)[rank]:
            engine.backward(engine(batch)["loss"])
            engine.step()
    with deepspeed.zero.GatheredParameters(list(model.parameters())):
        if rank == 0:
            torch.save({key: w.clone() for key, w in model.named_parameters()}, f"{name}.pt")


DEEPSPEED = {"zero_2": (2, False), "zero_3": (3, False), "zero_2_resumed": (2, True)}


def _run(name):
    torch.save(globals()[name]().state_dict(), f"{name}.pt")


def main(folder, *names):
    os.chdir(folder)
    torch.set_num_threads(1)
    # Forked processes share these imports, which take most of the time.
    __import__("torch._dynamo")
    if "trainer" in names:
        __import__("transformers.trainer")
    for name in names:
        calls = [(_run, [name])]
        if name in DEEPSPEED:
            calls = [(_deepspeed, [rank, name, *DEEPSPEED[name]]) for rank in (0, 1)]
        fork = multiprocessing.get_context("fork")
        processes = [fork.Process(target=call, args=args, daemon=True) for call, args in calls]
        for process in processes:
            process.start()
        for process in reversed(processes):
            process.join(timeout=300)
            assert process.exitcode == 0, name
        if os.path.exists("run.jsonl"):
            os.rename("run.jsonl", f"{name}.jsonl")


if __name__ == "__main__":
    main(*sys.argv[1:])
