"""The ways in which the devnet's dishonest peers misbehave."""

CHEATS = {
    "skip-steps": "reuses one cheap gradient",
    "wrong-data": "trains on other text",
    "copy": "submits a peer's work",
    "noise": "sends a random update",
    "flip-sign": "negates its update",
    "one-step": "fakes a single step",
    "zero-jump": "jumps to zeroed weights and back",
    "false-view": "takes gradients of a view that isn't its state's",
    "learning-rate": "doubles the learning rate",
    "perturb": "nudges one tensor by a millionth",
    "forged-link": "starts a job from other moments than it ended the last with",
    "abandon": "fakes a step and leaves its stint",
    "two-commitments": "signs two results",
    "withhold": "fakes its steps and never opens",
    "stale": "sends commitments signed for other rounds, runs and chains",
}
ROGUES = {
    "lazy": "passes every job without computing",
    "hide": "is lazy, and keeps the openings to itself so that only a replay can check it",
    "censor": "doubts every job, and proposes seals and rosters that leave a miner out",
    "accuse": "brings evidence against honest work",
    "reroll": "draws with links of its own choosing",
    "silent": "takes part in nothing",
}
