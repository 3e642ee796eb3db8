"""Into how many slices a merge is shared out. Needs no torch, so `plan` shares this rule."""

# A slice's sum is four bytes a parameter, so it saves traffic only if it stands for dozens of updates.
UPDATES_A_SLICE = 64
MAX_SLICES = 32


def slices_for(updates: int) -> int:
    return max(1, min(MAX_SLICES, updates // UPDATES_A_SLICE))
