"""The tasks, their instructions, and the near twins that a base has seen."""

from typing import NamedTuple


class Task(NamedTuple):
    instruction: str
    paraphrases: tuple[str, ...]
    twin: str | None = None  # a task of the base with the same object or nearly the same motion


# Continual World's ten, in its order. The sentences are model-written, and were not tuned.
TEN = {
    "hammer": Task(
        "hammer a screw into the wall",
        ("drive the nail in with the hammer", "grab the mallet and hit the screw", "knock the nail in"),
    ),
    "push-wall": Task(
        "bypass a wall and push a puck to a goal",
        (
            "slide the puck around the wall to the target",
            "get the disc past the barrier and onto the mark",
            "avoid the wall while moving the puck to its destination",
        ),
        "pick-place-wall",
    ),
    "faucet-close": Task(
        "rotate the faucet clockwise to close it",
        ("turn off the tap", "shut the faucet", "twist the tap so that the water stops"),
        "faucet-open",
    ),
    "push-back": Task(
        "pull a puck back to a goal",
        (
            "drag the puck backwards to the target",
            "bring the disc back towards you",
            "draw the puck back until it is on the mark",
        ),
    ),
    "stick-pull": Task(
        "grasp a stick and pull a box with the stick",
        (
            "use the rod to drag the container",
            "pick up the stick and tow the box with it",
            "hook the box with the pole and haul it over",
        ),
        "stick-push",
    ),
    "handle-press-side": Task(
        "press a handle down sideways",
        ("push the side handle down", "lower the lever from the side", "depress the sideways handle"),
        "handle-press",
    ),
    "push": Task(
        "push the puck to a goal",
        ("slide the puck to the target", "shove the disc onto the mark", "move the puck forward to the goal"),
        "pick-place",
    ),
    "shelf-place": Task(
        "pick and place a puck onto a shelf",
        ("put the block on the shelf", "lift the puck and set it on the rack", "shelve the object"),
    ),
    "window-close": Task(
        "push and close a window",
        ("shut the window", "slide the window until it is closed", "make sure the window is no longer open"),
        "window-open",
    ),
    "peg-unplug-side": Task(
        "unplug a peg sideways",
        ("pull the peg out of its socket", "remove the plug from the side", "take the pin out of the hole"),
    ),
}

# Settings are chosen on these, from a base that has seen neither them nor the ten.
TUNING = [
    "coffee-pull",
    "door-lock",
    "pick-place-wall",
    "drawer-open",
    "sweep-into",
    "handle-pull-side",
    "peg-insert-side",
    "plate-slide-back",
]

ORDERS = {"ten": list(TEN), "reversed": list(TEN)[::-1], "tuning": TUNING}


def base_tasks(order: str) -> list[str]:
    from metaworld.env_dict import ALL_V3_ENVIRONMENTS

    every = (name.removesuffix("-v3") for name in ALL_V3_ENVIRONMENTS)
    return [task for task in every if task not in TEN and task not in ORDERS[order]]
