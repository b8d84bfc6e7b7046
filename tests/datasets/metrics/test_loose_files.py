"""On loosely written files and masks of odd sizes, the metric gives pycocotools' figures for the tidy ones."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask as run_length
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmbatch.datasets.metrics import CocoMetric
from tests.datasets.metrics.validations import CLASSES, figures_of, make_validation
from tests.stand_in import run_capped

NAMES = ('mAP', 'mAP_50', 'mAP_75', 'mAP_s', 'mAP_m', 'mAP_l')

pytestmark = pytest.mark.usefixtures('time_limit')


def encoded(mask):
    code = run_length.encode(np.asfortranarray(mask, np.uint8))
    return dict(size=code['size'], counts=code['counts'].decode())


def counts_of(mask):
    edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=0))
    return np.diff(edges, prepend=0, append=mask.size).tolist()


def resized(mask, height, width):
    return torch.nn.functional.interpolate(
        torch.as_tensor(mask)[None, None].float(), (height, width), mode='nearest-exact'
    )[0, 0].bool()


def pycocotools_figures(content, samples):
    """Without any code of mmdet's or ours."""
    category_ids = [each['id'] for each in content['categories'] if each['name'] in CLASSES]
    figures = {}
    for kind in ('bbox', 'segm'):
        detections = []
        for sample in samples:
            found = sample['pred_instances']
            for row, label in enumerate(found['labels'].tolist()):
                left, top, right, bottom = found['bboxes'][row].tolist()
                shape = dict(bbox=[left, top, right - left, bottom - top], score=float(found['scores'][row]))
                if kind == 'segm':
                    shape = dict(segmentation=encoded(found['masks'][row]), score=float(found['mask_scores'][row]))
                detections.append(dict(shape, image_id=sample['img_id'], category_id=category_ids[label]))
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = json.loads(json.dumps(content))
            truth.createIndex()
            evaluator = COCOeval(truth, truth.loadRes(detections), kind)
            evaluator.params.catIds = category_ids
            evaluator.evaluate()
            evaluator.accumulate()
            evaluator.summarize()
        figures.update({f'coco/{kind}_{name}': round(value, 3) for name, value in zip(NAMES, evaluator.stats)})
        for name, key in zip(CLASSES, category_ids):
            precision = evaluator.eval['precision'][:, :, sorted(category_ids).index(key), 0, -1]
            figures[f'coco/{name}_precision'] = round(precision.mean(), 3) if precision.min() > -1 else np.nan
    return figures


def assert_figures(path, content, samples, expected):
    path.write_text(json.dumps(content))
    for fast in (True, False):
        metric = CocoMetric(str(path), ['bbox', 'segm'], classwise=True, fast=fast)
        np.testing.assert_equal(figures_of(metric, samples), expected)


def loosened(content, rng):
    """The same labels, as other tools write them."""

    def any_of(*choices):
        return choices[rng.integers(len(choices))]

    def spelt(number):
        return any_of(number, float(number), str(number))

    first_id = any_of(0, 1)
    repeats_ids = rng.random() < 0.3
    annotations = []
    for number, tidy in enumerate(content['annotations']):
        entry = dict(tidy, id=first_id + (number % 3 if repeats_ids else number), score='high', attributes={})
        entry.update(bbox=[spelt(value) for value in tidy['bbox']], area=spelt(tidy['area']))
        entry.update(image_id=spelt(tidy['image_id']), category_id=spelt(tidy['category_id']))
        entry['iscrowd'] = any_of(spelt(tidy['iscrowd']), bool(tidy['iscrowd']), tidy['iscrowd'] or None)
        if not tidy['iscrowd'] and rng.random() < 0.2:
            del entry['iscrowd']
        if tidy['area'] == tidy['bbox'][2] * tidy['bbox'][3] and rng.random() < 0.3:
            del entry['area']
        outline = tidy['segmentation']
        if isinstance(outline, dict):
            first, *others = counts_of(run_length.decode(outline))
            counts = any_of(outline['counts'], [spelt(first), *others], [first, 0, 0, *others])
            entry['segmentation'] = dict(size=[spelt(side) for side in outline['size']], counts=counts)
        else:
            polygon = [spelt(value) for value in outline[0]]
            entry['segmentation'] = any_of([polygon], polygon, [[], polygon], [[3, 4, 3, 4], polygon], [[*polygon, 5]])
        annotations.append(entry)
    annotations.append(dict(annotations[0], image_id=12345))
    images = [dict(image, height=spelt(image['height']), width=spelt(image['width'])) for image in content['images']]
    return dict(images=images, categories=content['categories'], annotations=annotations)


@pytest.mark.parametrize('seed', range(10))
def test_loosely_written_files(tmp_path, seed):
    file, samples = make_validation(tmp_path, seed, 'shuffled')
    tidy = json.loads(Path(file).read_text())
    loose = loosened(tidy, np.random.default_rng(seed))
    assert_figures(tmp_path / 'loose.json', loose, samples, pycocotools_figures(tidy, samples))


def odd_validation(rng):
    """Images of any size from one pixel up, with blots as masks. The tidy file and samples, and those that are off."""
    tidy = dict(
        info={}, images=[], annotations=[], categories=[dict(id=9 - key, name=name) for key, name in enumerate(CLASSES)]
    )
    odd = dict(tidy, annotations=[])
    tidy_samples = []
    odd_samples = []

    def off(masks):
        """The masks at a size that is up to two pixels off, and what those cover of the image."""
        size = np.maximum(masks.shape[1:] + rng.integers(-2, 3, 2), 1).tolist()
        changed = torch.stack([resized(mask, *size) for mask in masks])
        rows, columns = ((2 * np.arange(side) + 1) * has // (2 * side) for side, has in zip(masks.shape[1:], size))
        return changed, changed[:, rows][:, :, columns]

    for image_id in range(4):
        height, width = rng.choice([1, 2, 7, 33, 50, 101], 2).tolist()
        tidy['images'].append(dict(id=image_id, height=height, width=width))
        masks = torch.stack([resized(rng.random((3, 4)) < share, height, width) for share in rng.random(4) * 1.2])
        labels = rng.integers(0, 2, len(masks))
        for label, changed, fitted in zip(labels.tolist(), *off(masks)):
            entry = dict(id=len(tidy['annotations']) + 1, image_id=image_id, category_id=9 - label)
            entry.update(bbox=[0, 0, width, height], area=int(fitted.sum()), iscrowd=int(rng.random() < 0.2))
            polygons = [rng.uniform(-30, 130, 2 * corners).round(1).tolist() for corners in (3, 5)]
            is_polygon = rng.random() < 0.3
            tidy['annotations'].append(dict(entry, segmentation=polygons if is_polygon else encoded(fitted)))
            odd['annotations'].append(dict(entry, segmentation=polygons if is_polygon else encoded(changed)))
        changed, fitted = off(masks)
        scores = torch.tensor(rng.random(len(masks)))
        boxes = torch.tensor(rng.uniform((0, 0, 0.2, 0.2), (0.4, 0.4, 1.2, 1.2), (len(masks), 4)))  # Some are inverted.
        boxes *= torch.tensor([width, height] * 2)
        found = dict(bboxes=boxes, labels=torch.tensor(labels), scores=scores, mask_scores=scores)
        forms = [changed, changed.byte(), [encoded(mask) for mask in changed]]
        sample = dict(img_id=image_id, ori_shape=(height, width))
        tidy_samples.append(dict(sample, pred_instances=dict(found, masks=fitted)))
        odd_samples.append(dict(sample, pred_instances=dict(found, masks=forms[rng.integers(3)])))
    return tidy, tidy_samples, odd, odd_samples


@pytest.mark.parametrize('seed', range(15))
def test_masks_of_odd_sizes(tmp_path, seed):
    tidy, tidy_samples, odd, odd_samples = odd_validation(np.random.default_rng(seed))
    assert_figures(tmp_path / 'odd.json', odd, odd_samples, pycocotools_figures(tidy, tidy_samples))


@pytest.mark.parametrize(
    ('fields', 'message'),
    [
        (dict(bbox=[1, 2, 3]), 'has the bbox [1, 2, 3]'),
        (dict(bbox=[1, 2, 3, float('nan')]), 'has nan in its bbox'),
        (dict(iscrowd='no'), "has 'no' in its iscrowd"),
        (dict(segmentation=dict(size=[120, 160], counts=[5, 10])), 'counts do not add up to its size'),
        (
            dict(segmentation=dict(size=[160, 120], counts=[5, 19195])),
            'is 160 x 120 pixels, but has a mask of 120 x 160',
        ),
        (dict(segmentation=dict(size=[60_000, 60_000], counts=[0, 60_000**2])), 'has a mask of 60000 x 60000'),
        (dict(segmentation=[[0, 0, 4e8, 0, 4e8, 4e8]]), 'no list of polygons near its image'),
    ],
)
def test_what_cannot_be_measured_is_refused_before_the_first_validation(tmp_path, fields, message):
    file, _ = make_validation(tmp_path, 1)
    content = json.loads(Path(file).read_text())
    content['annotations'][2].update(fields)
    Path(file).write_text(json.dumps(content))
    error = run_capped(lambda: CocoMetric(file, ['bbox', 'segm']), megabytes=200)
    assert error.startswith(f'InputError: {file}: the annotation 3 of the image ')
    assert message in error
