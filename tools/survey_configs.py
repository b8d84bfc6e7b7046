"""Convert every config that mmdet and mmyolo ship, and count the results.

It fails if a written config loads as anything but what ``mmbatch train --fast`` makes in memory. With ``--tune``,
it counts how many of those that convert take ``--epochs 20 --imgsz 320``, and fails if one then goes wrong.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections import Counter, defaultdict
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import torch
from mmengine.config import Config
from mmengine.registry import PARAM_SCHEDULERS, DefaultScope
from rich.console import Console
from rich.progress import track

from mmbatch._utils import InputError, remove_suffix
from mmbatch.config import Tuning, apply_edits, load_config, settings_of, tune
from mmbatch.config.convert import Conversion, Options, convert, write_converted
from mmbatch.config.convert._result import Row

_NO_WORK = re.compile(r'(^|\.)(Load|Pack|the wrapped dataset)')
PACKAGES = ('mmdet', 'mmyolo')
CONVERTED = 'converted'
REFUSED = 'refused'
NO_TRAINING = 'refused, and not a detection config'
TUNING = Tuning(epochs=20, imgsz=320)
EPOCH_LENGTH = 10  # It stands in for the data.


def _unreadable(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, FileNotFoundError):
        return 'it inherits from a file that is not shipped'
    missing = error if isinstance(error, ModuleNotFoundError) else error.__context__
    if isinstance(missing, ModuleNotFoundError):
        return f'it needs {missing.name}, which is not installed'
    return repr(error)


def _extent(conversion: Conversion) -> tuple[str, list[Row]]:
    """How far a config was converted, and its steps other than those that load and pack."""
    rows = [row for table in conversion.tables for row in table.rows if not _NO_WORK.search(row.step)]
    training = [edit.key_path for edit in conversion.edits if edit.key_path[0] != 'val_dataloader']
    parts = []
    if any('collate_fn' in key_path for key_path in training):
        parts.append('collate')
    if any('data_preprocessor' in key_path for key_path in training):
        parts.append('preprocessor')
    replaced = sum(row.replaced for row in rows)
    if replaced and replaced == len(rows):
        parts.append('every step')
    elif replaced:
        parts.append('half of the steps or more' if 2 * replaced >= len(rows) else 'under half of the steps')
    *others, last = parts or ['other parts']
    return f'{", ".join(others)} and {last}' if others else f'only {last}', rows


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
    conversion = write_converted(str(path), output, options, force=True)
    if Config.fromfile(output).to_dict() != cfg.to_dict():
        sys.exit(f'{path}: the written config differs from the one that --fast makes.')
    return CONVERTED, *_extent(conversion)


def _learning_rates(cfg: Config) -> list[float]:
    """Return the share of the base rate that the config's schedulers give in each iteration."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=cfg.optim_wrapper.optimizer.lr, momentum=0.9)
    iterations = TUNING.epochs * EPOCH_LENGTH
    schedulers = []
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        for settings in cfg.param_scheduler if isinstance(cfg.param_scheduler, list) else [cfg.param_scheduler]:
            end = TUNING.epochs if settings.get('by_epoch', True) else iterations
            defaults = dict(optimizer=optimizer, epoch_length=EPOCH_LENGTH)
            schedulers.append(PARAM_SCHEDULERS.build({'end': end, **settings}, default_args=defaults))
    rates = []
    for iteration in range(1, iterations + 1):
        rates.append(optimizer.param_groups[0]['lr'] / optimizer.defaults['lr'])
        optimizer.step()
        for scheduler in schedulers:
            if not scheduler.by_epoch or iteration % EPOCH_LENGTH == 0:
                scheduler.step()
    return rates


def survey_tuning(path: Path, options: Options) -> str | None:
    """Return what the flags make of the config at ``path``, or None if it doesn't convert without them."""
    try:
        cfg = load_config(str(path))
        convert(cfg, options)
    except (InputError, ModuleNotFoundError):
        return None
    with patch('mmbatch.config.tuning._schedule.epoch_length', lambda _: EPOCH_LENGTH):
        try:
            tune(cfg, TUNING)
        except InputError as error:
            flag = str(error).split()[0]
            settings = sorted(set(re.findall(r'^ +\S*?(\w+)=', str(error), re.MULTILINE)))
            return f'stops at {flag}: {", ".join(settings) or "no known step sets the size in evaluation"}'
        apply_edits(cfg, convert(cfg, options).edits)
        once = settings_of(cfg)
        tune(cfg, TUNING)
    if repr(settings_of(cfg)) != repr(once):
        sys.exit(f'{path}: the flags change it a second time.')
    if not cfg.get('param_scheduler'):
        return 'takes them, with its schedule in a hook'
    rates = _learning_rates(cfg)
    if max(rates[: len(rates) // 10 + 1]) < 0.95:
        sys.exit(f'{path}: the learning rate is below its peak after a tenth of the run.')
    return 'takes them, and the rate peaks and decays' if rates[-1] < 0.5 else 'takes them, and the rate stays high'


def _print_tuning(files: list[tuple[str, Path]], options: Options, lists_files: bool) -> None:
    counts: Counter[str] = Counter()
    for _, path in track(files, 'applying the flags', console=Console(stderr=True)):
        if result := survey_tuning(path, options):
            counts[result] += 1
            if lists_files:
                print(path.name, result, sep='\t', flush=True)
    for result, count in counts.most_common():
        print(f'{count:4} {result}')
    taken = sum(count for result, count in counts.items() if result.startswith('takes'))
    print(f'\n{taken} of the {sum(counts.values())} configs that convert take {" ".join(TUNING.flags())}.')


def _print_totals(counts: dict[tuple[str, str], Counter[str]], packages: list[str], rows: list[Row]) -> None:
    sums = {result: sum(count.values()) for result, count in counts.items()}
    print(f'| Result | How far, or why not | {" | ".join(packages)} |')
    print('|---|---|' + '--:|' * len(packages))
    for result in sorted(counts, key=lambda result: (result[0], -sums[result], result[1])):
        cells = [*result, *(str(counts[result][name]) for name in packages)]
        print(f'| {" | ".join(cells)} |')
    converted = sum(count for (fate, _), count in sums.items() if fate == CONVERTED)
    refused = sum(count for (fate, _), count in sums.items() if fate == REFUSED)
    print(f'\n{converted} of {converted + refused} detection configs convert, of {sum(sums.values())} files.')
    replaced = sum(row.replaced for row in rows)
    print(f'Twins replace {replaced} of their {len(rows)} steps, not counting those that load and pack.')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--match', default='*.py', help='only the files that match this pattern, as in "yolox/*.py"')
    parser.add_argument('--list', action='store_true', help="print each file's result too")
    parser.add_argument('--to', choices=['workers', 'device'], default='workers')
    parser.add_argument('--tune', action='store_true', help=f'count those that take {" ".join(TUNING.flags())}')
    args = parser.parse_args()

    options = Options(args.to)
    roots = {name: Path(find_spec(name).origin).parent / '.mim' / 'configs' for name in PACKAGES if find_spec(name)}
    files = [(name, path) for name, root in roots.items() for path in sorted(root.rglob(args.match))]
    if args.tune:
        _print_tuning(files, options, args.list)
        return
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    all_rows: list[Row] = []
    staying: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        for name, path in track(files, 'converting', console=Console(stderr=True)):
            fate, reason, rows = survey(path, Path(folder, 'converted.py'), options)
            counts[fate, reason][name] += 1
            all_rows += rows
            staying.update({row.step.rpartition('.')[2] for row in rows if not row.replaced})
            if args.list:
                share = f'{sum(row.replaced for row in rows)}/{len(rows)}'
                print(f'{name}::{path.relative_to(roots[name])}', fate, reason, share, sep='\t', flush=True)
    _print_totals(counts, list(roots), all_rows)
    if staying:
        print('Stay most often, by configs:', ', '.join(f'{name} {count}' for name, count in staying.most_common(12)))


if __name__ == '__main__':
    main()
