"""How a run trains: the miners' optimiser, how much of each job is sent, and how the merge moves the public model."""

from pydantic import Field

from gradmint_protocol.records import Record


class Recipe(Record):
    """The defaults are for training from scratch."""

    muon_rate: float = Field(default=0.01, gt=0, le=1, description="Peak learning rate of the hidden matrices (Muon).")
    adam_rate: float = Field(
        default=0.003, gt=0, le=1, description="Peak learning rate of the embedding, the head and the gains (Adam)."
    )
    muon_momentum: float = Field(default=0.9, ge=0, le=0.999, description="Share of Muon's momentum kept each step.")
    adam_beta1: float = Field(default=0.9, ge=0, le=0.999, description="Share of Adam's mean kept each step.")
    adam_beta2: float = Field(default=0.95, ge=0, le=0.9999, description="Share of Adam's variance kept each step.")
    weight_decay: float = Field(
        default=0.0, ge=0, le=1, description="Each step shrinks a matrix by this times its learning rate."
    )
    warmup: float = Field(
        default=0.05, ge=0, le=1, description="Share of the run over which the rates rise to their peak."
    )
    cooldown: float = Field(default=0.5, ge=0, le=1, description="Share of the run over which the rates fall to zero.")
    density: float = Field(
        default=0.25, ge=0.001, le=1, description="Share of each row's weights whose change an update carries."
    )
    error_decay: float = Field(
        default=0.5, ge=0, le=1, description="Share of what an update left out that the stint's next job adds back."
    )
    outer_rate: float = Field(
        default=1.2, gt=0, le=2, description="How far the model moves along the mean update. Too far is unstable."
    )
    outer_momentum: float = Field(
        default=0.5, ge=0, le=0.99, description="Share of the public model's velocity kept each round."
    )

    def rates(self, step: int, total_steps: int) -> tuple[float, float]:
        """Muon's and Adam's learning rates at a step counted from 0. No maths library, so the same on any machine."""
        rising = (step + 1) / max(1.0, self.warmup * total_steps)
        falling = max(0, total_steps - step) / max(1.0, self.cooldown * total_steps)
        share = min(1.0, rising, falling)
        return self.muon_rate * share, self.adam_rate * share


# A trained model needs small steps, and a gentle start since its optimiser's moments were not kept.
CONTINUED = Recipe(muon_rate=0.001, adam_rate=0.0001, warmup=0.1, cooldown=0.8, outer_rate=1.0)
