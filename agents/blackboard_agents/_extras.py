"""How to install an extra that is missing."""


def how_to_install(extra: str) -> str:
    return (
        f"In a clone of Blackboard, run: pip install '.[{extra}]'. "
        f"With no clone, give its git URL: pip install 'blackboard-bus[{extra}] @ git+URL'"
    )
