"""A run's record of its data. It is plain data in every checkpoint, and resuming and testing go by it."""

from __future__ import annotations

import functools
import hashlib
import json
import os.path
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple
from urllib.error import URLError

from mmengine import fileio
from mmengine.evaluator import DumpResults
from mmengine.hooks import Hook
from mmengine.runner import CheckpointLoader, Runner

from .._utils import InputError, Stamp, ancestry, datasets_in, innermost_datasets, is_settled, remove_prefix, stamp_of

_KEY = 'mmbatch_data'
_SHARE_IN_CONFIG = re.compile(r'\bpart=[(\[]\s*0,\s*(0\.\d+),?\s*[)\]]')
_CATEGORIES = re.compile(rb'"categories"\s*:\s*(?=\[\s*\{)')


class Record(NamedTuple):
    """What a checkpoint says of the data of its run."""

    classes: tuple[str, ...] = ()
    """The names of the classes, in the order of the model's labels."""
    val_share: float | None = None
    val_images: tuple[str, ...] = ()
    """The file names of the images that ``val_share`` set aside."""
    trained_images: tuple[int, ...] = ()
    """A fingerprint of each image of a ``CocoFolderDataset`` that it trained on, and never validated on."""
    most_objects: int = 0
    """The most objects in one training or validation image of a ``CocoFolderDataset``."""
    texts: dict[str, tuple[str, ...]] | None = None
    """The phrases with which an open-vocabulary model has learnt each class."""
    is_inferred: bool = False
    """Whether the checkpoint has no record, so that this one comes from mmengine's own entries."""

    @classmethod
    def of(cls, content: Any) -> Record:
        """Return the record in the content of a checkpoint."""
        meta = (content.get('meta') if isinstance(content, dict) else None) or {}
        if _KEY in meta:
            return cls(**{name: value for name, value in meta[_KEY].items() if name in cls._fields})
        dataset_meta = {key.lower(): value for key, value in (meta.get('dataset_meta') or meta).items()}
        classes = dataset_meta.get('classes')
        if not isinstance(classes, (list, tuple)) or any(isinstance(each, dict) for each in classes):  # As mmpose's.
            classes = ()
        share = _SHARE_IN_CONFIG.search(str(meta.get('cfg')))
        return cls(
            tuple(classes), float(share[1]) if share else None, texts=dataset_meta.get('texts'), is_inferred=True
        )

    def check_resumes_on(self, classes: Sequence[str], checkpoint: str) -> None:
        """Stop unless the run's classes are ``classes``, in any order."""
        is_unnamed = self.is_inferred and all(str(name).isdecimal() for name in self.classes)
        if classes and self.classes and set(classes) != set(self.classes) and not is_unnamed:
            raise InputError(
                f'{checkpoint} is from a run on the classes {_some(self.classes)}, and this data has {_some(classes)}. '
                'Resume on the data of that run, or leave out --resume to start a new one.'
            )


def read_checkpoint(checkpoint: str) -> Any:
    """Load a checkpoint from a file or a URL, onto the CPU."""
    path = Path(checkpoint)
    folder = path.parent if path.name == 'last_checkpoint' else path
    if folder.is_dir():
        newest = max(folder.glob('*.pth'), key=lambda file: file.stat().st_mtime, default='epoch_12.pth')
        raise InputError(f'{path} is no checkpoint. Name the file itself, such as {newest}.')
    try:
        return CheckpointLoader.load_checkpoint(checkpoint, 'cpu', logger='silent')
    except URLError:
        raise
    except Exception as error:  # Before torch 2.6, the errors are of every kind, and don't name the file.
        raise InputError(f'cannot load the checkpoint {checkpoint}: {error}') from error


def read_record(checkpoint: str) -> Record:
    """Return a checkpoint's record. A command asks several times, so an unchanged file is loaded once."""
    stamp = stamp_of(checkpoint)
    if stamp and is_settled(stamp):
        return _record_of_file(checkpoint, stamp)
    return Record.of(read_checkpoint(checkpoint))


@functools.lru_cache(maxsize=1)
def _record_of_file(checkpoint: str, stamp: Stamp) -> Record:
    return Record.of(read_checkpoint(checkpoint))


class RecordHook(Hook):
    """Writes the record into checkpoints, and checks a run against that of the ``checkpoint`` that it starts from.

    Args:
        task: 'train', which may be fine-tuning, 'resume' or 'test'.
    """

    priority = 'HIGHEST'

    def __init__(self, task: str, checkpoint: str | None) -> None:
        self._task = task
        self._checkpoint = str(checkpoint)
        self._awaits_checkpoint = bool(checkpoint)
        self._classes: tuple[str, ...] = ()
        self._trained_before: tuple[int, ...] = ()
        self._record: Record | None = None

    def before_run(self, runner: Runner) -> None:
        if self._task == 'test':
            return
        self._classes = _classes_of(runner.train_dataloader.dataset)
        if runner.cfg.get('val_dataloader') and not reads_prompts(runner):
            names = _label_names(runner.val_dataloader.dataset)
            if set(names) <= set(self._classes):
                _match_by_name(runner.val_loop, self._classes, 'the training set')

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if not self._awaits_checkpoint:  # A user's hook may load others.
            return
        self._awaits_checkpoint = False
        record = Record.of(checkpoint)
        if self._task == 'resume':
            self._check_resumed_classes(runner.train_dataloader.dataset, record)
            self._check_resumed_images(runner.train_dataloader.dataset, record)
            self._trained_before = record.trained_images
        if self._task == 'test' and not reads_prompts(runner):
            self._match_tested_classes(runner.test_loop, record)
        split = 'test' if self._task == 'test' else 'val'
        if runner.cfg.get(f'{split}_dataloader'):
            self._check_unseen(runner, split, record)

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._record is None:
            self._record = self._new_record(runner)
        meta = checkpoint['meta']
        meta[_KEY] = dict(self._record._asdict())
        del meta[_KEY]['is_inferred']
        if self._classes:  # mmdet's own tools name the labels by this.
            meta['dataset_meta'] = {**meta.get('dataset_meta', {}), 'classes': self._classes}

    def _new_record(self, runner: Runner) -> Record:
        validation_set = runner.val_dataloader.dataset if runner.cfg.get('val_dataloader') else None
        trained = {*self._trained_before, *dict(_fingerprints(runner.train_dataloader.dataset))}
        trained.difference_update(dict(_fingerprints(validation_set)))
        samples = chain(_folder_samples(runner.train_dataloader.dataset), _folder_samples(validation_set))
        by_share = [
            each for each in innermost_datasets(validation_set) if (getattr(each, 'part', None) or [None])[0] == 0
        ]
        return Record(
            classes=self._classes,
            val_share=by_share[0].part[1] if by_share else None,
            val_images=tuple(name for each in by_share for name in each.part_names),
            trained_images=tuple(sorted(trained)),
            most_objects=max((len(sample['instances']) for _, sample in samples), default=0),
            texts=_texts_of(runner.train_dataloader.dataset, self._classes),
        )

    def _check_resumed_classes(self, dataset: Any, record: Record) -> None:
        record.check_resumes_on(self._classes, self._checkpoint)
        # Without a record, the checkpoint has the order of metainfo, which needn't be that of the labels.
        now = _listed_classes(dataset) if record.is_inferred else self._classes
        if now != record.classes and set(now) == set(record.classes):
            raise InputError(
                f'{self._checkpoint} has learnt the classes in the order {_some(record.classes)}, and the training set '
                f'now has {_some(now)}. Put its categories back in that order, or add --data, which goes by name.'
            )

    def _check_resumed_images(self, dataset: Any, record: Record) -> None:
        trained = set(record.trained_images)
        if not trained or not any(_fingerprints(dataset)):
            return
        if trained.isdisjoint(fingerprint for fingerprint, _ in _fingerprints(dataset)):
            raise InputError(
                f'{self._checkpoint} was trained on none of these training images. Resume on the data of that '
                f'run, or leave out --resume and fine-tune with --cfg-options load_from={self._checkpoint}'
            )

    def _match_tested_classes(self, loop: Any, record: Record) -> None:
        dataset = loop.dataloader.dataset
        if not record.classes:
            return
        # A classifier's data set may name by its folders what a published checkpoint names in words.
        is_for_detection = 'mmdet.BaseDetDataset' in ancestry(type(innermost_datasets(dataset)[0]))
        if record.is_inferred and (record.classes == _listed_classes(dataset) or not is_for_detection):
            return
        names = _label_names(dataset)
        unknown = [name for name in names if name not in record.classes]
        if not unknown:
            _match_by_name(loop, record.classes, self._checkpoint)
            return
        # Published checkpoints spell a few names otherwise, such as 'traffic_light'.
        in_place = sum(name == recorded for name, recorded in zip(names, record.classes))
        if not record.is_inferred or in_place <= len(names) / 2:
            raise InputError(
                f'the test set has the classes {_some(unknown)}, and {self._checkpoint} has learnt only '
                f'{_some(record.classes)}. Give the config that training saved in its work folder, or --data with '
                'labels of those classes.'
            )

    def _check_unseen(self, runner: Runner, split: str, record: Record) -> None:
        if not record.trained_images:
            return
        trained = set(record.trained_images)
        images = dict(_fingerprints(getattr(runner, f'{split}_dataloader').dataset))
        seen = [path for fingerprint, path in images.items() if fingerprint in trained]
        if not seen:
            return
        problem = (
            f'{self._checkpoint} was trained on {len(seen)} of the {len(images)} {split} images, such as {seen[0]}'
        )
        is_the_training_set = self._task == 'test' and len(seen) == len(trained)
        if self._task == 'train' or is_the_training_set:
            runner.logger.warning(f'{problem}, so the metrics flatter the model.')
        else:
            raise InputError(
                f"{problem}, so the metrics would flatter the model. Put back that run's split, or name images that it "
                f'has never seen with --data FOLDER --cfg-options coco_folder.{split}=PATH.'
            )


def _match_by_name(loop: Any, label_names: tuple[str, ...], owner: str) -> None:
    """Let the loop's metrics measure a model whose labels mean ``label_names``, in whatever order the data has them.

    ``owner`` says in a message where those names come from.
    """
    names = _label_names(loop.dataloader.dataset)
    if names == label_names[: len(names)]:
        return
    for metric in loop.evaluator.metrics:
        if not isinstance(metric, DumpResults) and not type(metric).__module__.startswith('mmbatch.'):
            raise InputError(
                f'{owner} has the classes in the order {_some(label_names)}, and the evaluated set has '
                f'{_some(names)}. {type(metric).__name__} would mix them up. List them in one order, or add --data, '
                'which goes by name.'
            )
    loop.evaluator.dataset_meta = {**loop.evaluator.dataset_meta, 'classes': names, 'label_names': label_names}


def reads_prompts(runner: Runner) -> bool:
    """Whether the model has a text encoder. Its labels then index its prompt, and it has no classes of its own."""
    return any(name.endswith(('language_model', 'text_model')) for name, _ in runner.model.named_modules())


def _listed_classes(dataset: Any) -> tuple[str, ...]:
    metainfo = getattr(dataset, 'metainfo', None)
    classes = metainfo.get('classes') if isinstance(metainfo, dict) else None
    return (classes,) if isinstance(classes, str) else tuple(classes or ())


def _classes_of(dataset: Any) -> tuple[str, ...]:
    """Return the name of each label, and then the classes that are listed but have no label."""
    names = _label_names(dataset)
    named = set(names)
    return (*names, *(name for name in _listed_classes(dataset) if name not in named))


def _texts_of(dataset: Any, classes: Sequence[str]) -> dict[str, tuple[str, ...]] | None:
    """Return the phrases of each class, if a ``CocoFolderDataset`` or YOLO-World's wrapper has them."""
    for part in datasets_in(dataset):
        texts = getattr(part, 'class_texts', None)
        if texts and len(texts) == len(classes):
            return dict(zip(classes, map(tuple, texts)))
    return None


def _label_names(dataset: Any) -> tuple[str, ...]:
    """Return the name of each label of a dataset.

    mmdet's COCO datasets number the classes in the order of their file, whatever the order of ``metainfo``.
    """
    listed = _listed_classes(dataset)
    reader = innermost_datasets(dataset)[0]
    ids = getattr(reader, 'cat_ids', None)
    if ids is None or not str(getattr(reader, 'ann_file', '')).endswith('.json'):
        return listed
    in_file = _category_names(reader)
    _check_spelling(listed, list(in_file.values()), reader.ann_file)
    names: tuple[Any, ...] = tuple(in_file.get(each) for each in ids)
    return names if set(names) <= set(listed) else listed


def _category_names(dataset: Any) -> dict[Any, str]:
    """Return the names of the categories in a COCO dataset's file, by id.

    The dataset has dropped them, and parsing all of its file again would take as long as building it.
    """
    content = fileio.get(dataset.ann_file, getattr(dataset, 'backend_args', None))
    for match in _CATEGORIES.finditer(content):
        categories, _ = json.JSONDecoder().raw_decode(content[match.end() :].decode(errors='replace'))
        names = {each.get('id'): each.get('name') for each in categories}
        if names.keys() >= set(dataset.cat_ids):
            return names
    return {}


def _check_spelling(listed: Sequence[str], in_file: Sequence[str], ann_file: str) -> None:
    left_out = {str(name).strip().casefold(): name for name in set(in_file) - set(listed)}
    for name in set(listed) - set(in_file):
        meant = left_out.get(str(name).strip().casefold())
        if meant is not None:
            raise InputError(
                f'metainfo has the class {name!r}, and {ann_file} calls it {meant!r}, so all its objects would be left '
                'out. Spell it as the file does.'
            )


def _folder_samples(dataset: Any) -> Iterator[tuple[str, dict]]:
    """Yield the folder and the annotations of each image of any ``CocoFolderDataset`` within ``dataset``."""
    for part in innermost_datasets(dataset):
        if hasattr(part, 'part_names'):
            yield from ((part.data_root or '', part.get_data_info(index)) for index in range(len(part)))


def _fingerprints(dataset: Any) -> Iterator[tuple[int, str]]:
    """For each image of a ``CocoFolderDataset``, yield a hash of its size and place in the folder, and its path."""
    for root, sample in _folder_samples(dataset):
        path = sample['img_path']
        if os.path.isfile(path):
            place = Path(remove_prefix(path, root)).as_posix().lstrip('/')
            text = ascii((place, os.path.getsize(path)))
            yield int.from_bytes(hashlib.sha256(text.encode()).digest()[:7], 'big'), path


def _some(names: Sequence[str], most: int = 8) -> str:
    return ', '.join(map(repr, names[:most])) + (f' and {len(names) - most} more' if len(names) > most else '')
