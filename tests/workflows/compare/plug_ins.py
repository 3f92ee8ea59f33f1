"""Strategies that misbehave while a file in the working directory tells them to."""

import os
from pathlib import Path

from replaylake.continual.strategies.baselines import Finetune


class Fragile(Finetune):
    def learn_task(self, state, lesson):
        with Path("lessons.txt").open("a") as lessons:
            print(lesson.index, *lesson.pack.seeds, file=lessons)
        if lesson.index == 1:
            if Path("fail").exists():
                raise ZeroDivisionError("a bug")
            if Path("interrupt").exists():
                raise KeyboardInterrupt
            if Path("die").exists():
                os._exit(9)
        return super().learn_task(state, lesson)
