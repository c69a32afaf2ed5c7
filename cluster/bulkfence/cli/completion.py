"""What a shell offers when Tab is pressed. None of it starts Ray, and a home that cannot be read offers nothing."""

from collections.abc import Callable, Iterable, Sequence

import click
from click.shell_completion import (
    BashComplete,
    CompletionItem,
    FishComplete,
    ShellComplete,
    ZshComplete,
    add_completion_class,
    get_completion_class,
)

from bulkfence.errors import Error
from bulkfence.ledger.catalog import Catalog
from bulkfence.ledger.home import Home, home_url
from bulkfence.ledger.loads import load_folders
from bulkfence.ledger.log import stored_log_ids
from bulkfence.storage import Storage

SHELLS = ("bash", "zsh", "fish")
Completer = Callable[[click.Context, click.Parameter, str], list[str]]


class _Bash(BashComplete):
    def get_completion_args(self) -> tuple[list[str], str]:
        """Bash makes three words of --mode=upsert."""
        words, typed = super().get_completion_args()
        if typed == "=" and words and words[-1].startswith("--"):
            typed = ""
        pairs = zip(["", *words], words, strict=False)
        return [word for before, word in pairs if not (word == "=" and before.startswith("--"))], typed


class _WholeWords(ShellComplete):
    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem]:
        """These shells put what is offered in the place of all of --mode=u."""
        items = super().get_completions(args, incomplete)
        flag, equals, _ = incomplete.partition("=")
        if not (equals and flag.startswith("--")):
            return items
        return [CompletionItem(f"{flag}={item.value}") for item in items if item.type == "plain"]


class _Zsh(_WholeWords, ZshComplete):
    source_template = (
        f"(( $+functions[compdef] )) || {{ autoload -Uz compinit && compinit }}\n{ZshComplete.source_template}"
    )


class _Fish(_WholeWords, FishComplete):
    pass


for _kind in (_Bash, _Zsh, _Fish):
    add_completion_class(_kind)


def script(command: click.Command, shell: str) -> str:
    kind = get_completion_class(shell)
    assert kind is not None
    return kind(command, {}, "bulkfence", "_BULKFENCE_COMPLETE").source()


def among(choices: Sequence[str]) -> Completer:
    return lambda _context, _parameter, typed: [choice for choice in choices if choice.startswith(typed)]


def paths(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def _from_home(names_in: Callable[[Home], Iterable[str]]) -> Completer:
    def complete(context: click.Context, _parameter: click.Parameter, typed: str) -> list[str]:
        try:
            names = names_in(Home(home_url(context.params.get("home")), Storage()))
            return sorted(name for name in names if name.lower().startswith(typed.lower()) and _is_one_word(name))
        except (Error, OSError):
            return []

    return complete


def _is_one_word(name: str) -> bool:
    """Bash would put any other name on the command line as it is, to be run."""
    return all(character.isalnum() or character in "._:+=@-" for character in name)


tables = _from_home(lambda home: (table.name for table in Catalog(home).tables()))
load_ids = _from_home(lambda home: (folder.load_id for folder in load_folders(home)))
log_ids = _from_home(stored_log_ids)
