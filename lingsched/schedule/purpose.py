"""The uses of a schedule's value."""

import enum


class Purpose(str, enum.Enum):
    """What a schedule's value is for. A plan's `roles` has the same words in lower case.

    Attributes:
        RATE: A learning rate.
        DECAY: A weight decay, which is never below 0.
        MOMENTUM: The decay rate of a moving average, such as Adam's `beta2`.
        PROBABILITY: A probability or a fraction, from 0 to 1.
        OTHER: Anything else, such as a temperature or the weight of a loss.
    """

    RATE = "rate"
    DECAY = "decay"
    MOMENTUM = "momentum"
    PROBABILITY = "probability"
    OTHER = "other"
