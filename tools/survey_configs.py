"""Convert every config that mmdet and mmyolo ship, and print the table in docs/migrating.md.

It fails if a written config loads as anything but what ``mmbatch train --fast`` makes in memory.
"""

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
from mmbatch.config._load import load_config
from mmbatch.convert._fast import make_fast
from mmbatch.convert._write import write_converted

PACKAGES = ('mmdet', 'mmyolo')
CONVERTED, REFUSED, NO_TRAINING = 'converted', 'refused', 'refused, and not a detection config'


def _unreadable(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if missing := re.search(r'Failed to import (\w+)|is a config of (\w+)', str(error)):
        return f'it needs {missing[1] or missing[2]}, which is not installed'
    return 'it inherits from a file that is not shipped' if isinstance(error, FileNotFoundError) else repr(error)


def survey(path: Path, output: Path) -> tuple[str, str]:
    """What became of the config at ``path``, and how far it was converted or why not."""
    try:
        cfg = load_config(str(path))
    except (InputError, ModuleNotFoundError) as error:
        return REFUSED, _unreadable(error)
    try:
        make_fast(cfg)
    except InputError as error:
        trains = cfg.get('model') and cfg.get('train_dataloader')
        return REFUSED if trains else NO_TRAINING, str(error.__cause__).removesuffix('.')
    write_converted(str(path), output)
    if Config.fromfile(output).to_dict() != cfg.to_dict():
        sys.exit(f'{path}: the written config differs from the one that --fast makes.')
    preprocessor = cfg.model.data_preprocessor
    if preprocessor.type != 'mmbatch.BatchPreprocessor':
        return CONVERTED, 'the collate alone'
    return CONVERTED, 'collate, preprocessor and steps' if 'transforms' in preprocessor else 'collate and preprocessor'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--match', default='*.py', help='only the files that match this pattern, as in "yolox/*.py"')
    parser.add_argument('--list', action='store_true', help="print each file's result too")
    args = parser.parse_args()

    roots = {name: Path(spec.origin).parent / '.mim' / 'configs' for name in PACKAGES if (spec := find_spec(name))}
    files = [(name, path) for name, root in roots.items() for path in sorted(root.rglob(args.match))]
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder:
        for name, path in track(files, 'converting', console=Console(stderr=True)):
            result = survey(path, Path(folder, 'converted.py'))
            counts[result][name] += 1
            if args.list:
                print(f'{name}::{path.relative_to(roots[name])}', *result, sep='\t', flush=True)

    print(f'| Result | How far, or why not | {" | ".join(roots)} |\n|---|---|{"--:|" * len(roots)}')
    for result in sorted(counts, key=lambda result: (result[0], -counts[result].total(), result[1])):
        print('|', ' | '.join([*result, *(str(counts[result][name]) for name in roots)]), '|')
    totals = Counter()
    for (result, _), count in counts.items():
        totals[result] += count.total()
    detection = totals[CONVERTED] + totals[REFUSED]
    share = totals[CONVERTED] / max(detection, 1)
    print(f'\n{totals[CONVERTED]} of {detection} detection configs convert ({share:.1%}), of {len(files)} files.')


if __name__ == '__main__':
    main()
