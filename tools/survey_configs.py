"""Convert every config that mmdet and mmyolo ship, and print the table in docs/migrating.md.

It fails if a written config loads as anything but what ``mmbatch train --fast`` makes in memory.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config
from rich.console import Console
from rich.progress import track

from mmbatch._errors import InputError
from mmbatch._versions import remove_suffix
from mmbatch.config import apply_edits, load_config
from mmbatch.convert import Conversion, Options, Row, convert, write_converted

_NO_WORK = re.compile(r'(^|\.)(Load|Pack|the wrapped dataset)')
PACKAGES = ('mmdet', 'mmyolo')
CONVERTED, REFUSED, NO_TRAINING = 'converted', 'refused', 'refused, and not a detection config'


def _unreadable(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if missing := re.search(r'Failed to import (\w+)|is a config of (\w+)', str(error)):
        return f'it needs {missing[1] or missing[2]}, which is not installed'
    return 'it inherits from a file that is not shipped' if isinstance(error, FileNotFoundError) else repr(error)


def _extent(conversion: Conversion) -> tuple[str, list[Row]]:
    """How far a config was converted, and its steps other than those that load and pack."""
    rows = [row for table in conversion.tables for row in table.rows if not _NO_WORK.search(row.step)]
    edited = {
        edit.address[-1] if 'data_preprocessor' not in edit.address else 'preprocessor' for edit in conversion.edits
    }
    parts = [name for name, key in (('collate', 'collate_fn'), ('preprocessor', 'preprocessor')) if key in edited]
    if replaced := sum(row.replaced for row in rows):
        share = replaced / len(rows)
        parts.append(
            'every step' if share == 1 else 'half of the steps or more' if share >= 0.5 else 'under half of the steps'
        )
    return (f'{", ".join(parts[:-1])} and {parts[-1]}' if parts[1:] else f'only {parts[0]}'), rows


def survey(path: Path, output: Path, options: Options) -> tuple[str, str, list[Row]]:
    """What became of the config at ``path``, how far it was converted or why not, and the fate of its steps."""
    try:
        cfg = load_config(str(path))
    except (InputError, ModuleNotFoundError) as error:
        return REFUSED, _unreadable(error), []
    try:
        apply_edits(cfg, convert(cfg, options).edits)
    except InputError as error:
        trains = cfg.get('model') and cfg.get('train_dataloader')
        return REFUSED if trains else NO_TRAINING, remove_suffix(str(error).partition('. ')[0], '.'), []
    conversion = write_converted(str(path), output, options)
    if Config.fromfile(output).to_dict() != cfg.to_dict():
        sys.exit(f'{path}: the written config differs from the one that --fast makes.')
    return CONVERTED, *_extent(conversion)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--match', default='*.py', help='only the files that match this pattern, as in "yolox/*.py"')
    parser.add_argument('--list', action='store_true', help="print each file's result too")
    parser.add_argument('--to', choices=['workers', 'device', 'bare'], default='workers', help='bare: without the flag')
    args = parser.parse_args()

    roots = {name: Path(spec.origin).parent / '.mim' / 'configs' for name in PACKAGES if (spec := find_spec(name))}
    files = [(name, path) for name, root in roots.items() for path in sorted(root.rglob(args.match))]
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    options, steps, staying = Options(None if args.to == 'bare' else args.to), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, path in track(files, 'converting', console=Console(stderr=True)):
            *result, rows = survey(path, Path(folder, 'converted.py'), options)
            counts[tuple(result)][name] += 1
            steps.update(row.replaced for row in rows)
            staying.update({row.step.rpartition('.')[2] for row in rows if not row.replaced})
            if args.list:
                print(
                    f'{name}::{path.relative_to(roots[name])}',
                    *result,
                    f'{sum(row.replaced for row in rows)}/{len(rows)}',
                    sep='\t',
                    flush=True,
                )

    print(f'| Result | How far, or why not | {" | ".join(roots)} |\n|---|---|{"--:|" * len(roots)}')
    for result in sorted(counts, key=lambda result: (result[0], -counts[result].total(), result[1])):
        print('|', ' | '.join([*result, *(str(counts[result][name]) for name in roots)]), '|')
    totals = Counter()
    for (result, _), count in counts.items():
        totals[result] += count.total()
    detection = totals[CONVERTED] + totals[REFUSED]
    share = totals[CONVERTED] / max(detection, 1)
    print(f'\n{totals[CONVERTED]} of {detection} detection configs convert ({share:.1%}), of {len(files)} files.')
    print(f'Twins replace {steps[True]} of their {steps.total()} steps, not counting those that load and pack.')
    if staying:
        print('Stay most often, by configs:', ', '.join(f'{name} {count}' for name, count in staying.most_common(12)))


if __name__ == '__main__':
    main()
