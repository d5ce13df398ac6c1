"""Describes each argument of each `bitraster` command, as JSON."""

import argparse
import json
import runpy
import sys


def arguments_of(parser, command):
    position = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield f"{command} {name}", {}
                yield from arguments_of(child, f"{command} {name}")
            continue
        position += not action.option_strings
        for name in action.option_strings or [f"argument {position}"]:
            settings = {
                "default": repr(action.default),
                "nargs": action.nargs,
                "required": action.required,
                "choices": action.choices and [*map(str, action.choices)],
            }
            yield f"{command} {name}", settings


def describe_and_exit(parser, *_):
    print(json.dumps(dict(arguments_of(parser, "bitraster"))))
    sys.exit()


if __name__ == "__main__":
    argparse.ArgumentParser.parse_args = describe_and_exit
    runpy.run_module("bitraster", run_name="__main__")
