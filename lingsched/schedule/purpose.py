"""What a schedule's value can be for."""

import enum


class Purpose(str, enum.Enum):
    """What a schedule's value is for. A plan's `roles` has the same words in lower case.

    Attributes:
        RATE: A learning rate.
        DECAY: A weight decay, which is never below 0.
        MOMENTUM: The share of a moving average that each step keeps, such as Adam's `beta2`.
        PROBABILITY: A chance or a share, from 0 to 1.
        OTHER: Anything else, such as a temperature or the weight of a loss.
    """

    RATE = "rate"
    DECAY = "decay"
    MOMENTUM = "momentum"
    PROBABILITY = "probability"
    OTHER = "other"
