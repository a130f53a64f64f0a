from .._types import Result


def notes(result: Result) -> str:
    """What a model cannot tell from a command's own output: to that, a refused file is only missing."""
    refused = [
        f"{one['message']}: {one['target']} ({one['reason']})"
        for one in result["denials"]
        if result["exitCode"]
    ]
    rest = [
        result.get("error"),
        result["timedOut"] and "it has timed out",
        result["truncated"] and "its output is cut short",
    ]
    return "".join(f"holdpen: {note}\n" for note in [*refused, *rest] if note)
