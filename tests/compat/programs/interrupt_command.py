"""`interrupt_command.py STEP ARGUMENT...` runs `bitraster ARGUMENT...`, with Ctrl-C at STEP."""

import runpy
import signal
import sys

import bitraster as br


def interrupted_at(number, usual=br.Fit.__iter__):
    def steps(fit):
        for step in usual(fit):
            if step.number == number:
                signal.raise_signal(signal.SIGINT)
            yield step

    return steps


if __name__ == "__main__":
    br.Fit.__iter__ = interrupted_at(int(sys.argv.pop(1)))
    runpy.run_module("bitraster", run_name="__main__")
