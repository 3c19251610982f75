"""Takes a plan from a Hydra config: python -m examples.hydra_plan train.steps=2000."""

import hydra
from omegaconf import DictConfig

import lingsched


@hydra.main(version_base=None, config_path=".", config_name="hydra_plan")
def main(cfg: DictConfig) -> None:
    """Prints the rate at every tenth of the run."""
    plan = lingsched.from_dict(cfg.train.plan).Instantiate()
    for step in range(0, cfg.train.steps, max(1, cfg.train.steps // 10)):
        print(step, plan["learning_rate"](step))


if __name__ == "__main__":
    main()
