"""Small validations with all that makes evaluators differ."""

import json

import numpy as np
import torch
from pycocotools import mask as run_length

CLASSES = ('cat', 'dog', 'never labelled', 'never found')
HEIGHT = 120
WIDTH = 160
_IMAGES = 7


def _boxes(rng, count):
    corners = rng.integers(0, 50, (count, 2))
    sizes = rng.choice([8, 32, 40, 70, 110], (count, 1)) + rng.choice([0, 0, 3], (count, 2))  # 32 is on a boundary.
    return np.hstack([corners, corners + sizes]).astype(float)


def _masks(boxes):
    masks = np.zeros((len(boxes), HEIGHT, WIDTH), bool)
    for mask, (left, top, right, bottom) in zip(masks, boxes.clip(0).astype(int)):
        mask[top:bottom, left:right] = True
    return masks


def _instances(rng, count):
    instances = []
    for box in _boxes(rng, count):
        left, top, right, bottom = box.tolist()
        is_crowd = int(rng.random() < 0.2)
        mask = [[left, top, right, top, right, bottom, left, bottom]]
        if is_crowd:
            code = run_length.encode(np.asfortranarray(_masks(box[None])[0]))
            mask = dict(code, counts=code['counts'].decode())
        label = int(rng.choice([0, 1, 3]))
        instances.append(dict(bbox=box.tolist(), bbox_label=label, ignore_flag=is_crowd, mask=mask))
    return instances


def _predictions(rng, instances, count):
    """Most are near an object, several near the same one, and many scores are tied."""
    boxes = _boxes(rng, count)
    labels = rng.integers(0, 3, count)
    for row in range(count if instances else 0):
        if rng.random() < 0.7:
            instance = instances[rng.integers(len(instances))]
            boxes[row] = instance['bbox'] + rng.choice([0, 1, 2.5]) * rng.uniform(-1, 1, 4)
            labels[row] = min(instance['bbox_label'], 2)
    return dict(
        bboxes=torch.tensor(boxes, dtype=torch.float32),
        labels=torch.tensor(labels, dtype=torch.long),
        scores=torch.tensor(rng.choice([0.1, 0.3, 0.5, 0.9], count), dtype=torch.float32),
        mask_scores=torch.tensor(rng.choice([0.2, 0.7], count), dtype=torch.float32),
        masks=torch.from_numpy(_masks(boxes)),
    )


def make_validation(folder, seed, ids='ascending'):
    """An annotation file, and the samples that a metric gets. One image has no objects, and one no detections."""
    rng = np.random.default_rng(seed)
    first_id = 0 if ids == 'from zero' else 1
    image_ids = list(range(first_id, first_id + _IMAGES))
    category_ids = list(range(first_id, first_id + len(CLASSES)))
    if ids in ('shuffled', 'text'):
        image_ids = rng.permutation(50)[:_IMAGES].tolist()
        category_ids = rng.permutation(20)[: len(CLASSES)].tolist()
    if ids == 'text':
        image_ids = [f'image {each}' for each in image_ids]

    samples = []
    annotations = []
    for number, image_id in enumerate(image_ids):
        instances = _instances(rng, 0 if number == 1 else rng.integers(1, 7))
        found = _predictions(rng, instances, 0 if number == 3 else rng.integers(1, 14))
        samples.append(dict(img_id=image_id, ori_shape=(HEIGHT, WIDTH), instances=instances, pred_instances=found))
        for instance in instances:
            left, top, right, bottom = instance['bbox']
            annotation = dict(
                id=1 + len(annotations),
                image_id=image_id,
                category_id=category_ids[instance['bbox_label']],
                bbox=[left, top, right - left, bottom - top],
                area=(right - left) * (bottom - top) * rng.choice([1, 0.6]),
                iscrowd=instance['ignore_flag'],
                segmentation=instance['mask'],
            )
            annotations.append(annotation)

    categories = [dict(id=key, name=name) for key, name in zip(category_ids, CLASSES)]
    categories.append(dict(id=99, name='not among the classes'))
    annotations.append(dict(annotations[0], id=1000, category_id=99))
    images = [dict(id=image_id, height=HEIGHT, width=WIDTH) for image_id in image_ids]
    path = folder / 'val.json'
    path.write_text(json.dumps(dict(info={}, images=images, categories=categories, annotations=annotations)))
    return str(path), samples


def figures_of(metric, samples):
    metric.dataset_meta = dict(classes=CLASSES)
    metric.process({}, samples)
    return metric.evaluate(len(samples))
