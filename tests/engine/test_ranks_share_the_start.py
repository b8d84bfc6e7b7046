"""Two forked ranks share the work of starting a run, and of its metric."""

import multiprocessing.connection
import signal
import sys

import pytest
import torch.distributed
from mmdet import evaluation

from mmbatch._utils import write_shapes
from mmbatch.datasets import CocoFolderDataset, _image_check
from mmbatch.datasets._image_check import ImageReader
from mmbatch.datasets.metrics import CocoMetric
from tests.datasets.metrics.validations import CLASSES, figures_of, make_validation

pytestmark = pytest.mark.skipif(sys.platform != 'linux', reason='forks, and names the loopback interface')


@pytest.fixture
def on_two_ranks(tmp_path, monkeypatch):
    """Gives what ``job(rank)`` returns on each."""
    monkeypatch.setenv('GLOO_SOCKET_IFNAME', 'lo')
    monkeypatch.chdir(tmp_path)  # mmengine collects results in the working directory.
    fork = multiprocessing.get_context('fork')

    def as_rank(rank, job, sender):
        torch.distributed.init_process_group('gloo', f'file://{tmp_path}/store', rank=rank, world_size=2)
        sender.send(job(rank))
        # The other rank may still need this one. Both are killed, since destroying a group can hang on torch 2.0.
        signal.pause()

    def run(job):
        receivers, processes = [], []
        try:
            for rank in range(2):
                receiver, sender = fork.Pipe(duplex=False)
                processes.append(fork.Process(target=as_rank, args=(rank, job, sender)))
                processes[-1].start()
                sender.close()  # So that a rank's failure ends the wait for its result.
                receivers.append(receiver)
            results = {}
            while waiting := [receiver for receiver in receivers if receiver not in results]:
                results.update((receiver, receiver.recv()) for receiver in multiprocessing.connection.wait(waiting))
            return [results[receiver] for receiver in receivers]
        finally:
            for process in processes:
                process.kill()
                process.join()

    return run


@pytest.mark.parametrize('from_file', [False, True])
def test_both_ranks_get_the_figures_of_stock(tmp_path, on_two_ranks, from_file):
    file, samples = make_validation(tmp_path, 2)
    options = dict(ann_file=file if from_file else None, metric=['bbox', 'segm'])

    def validate(rank):
        # ultrafast-pycocotools' threads don't survive a fork, so it would hang here if an earlier test had used it.
        metric = CocoMetric(**options, fast=False)
        metric.dataset_meta = dict(classes=CLASSES)
        metric.process({}, [*samples, samples[0]][rank::2])  # The sampler repeats an image to make the shares equal.
        return metric.evaluate(len(samples))

    assert on_two_ranks(validate) == [figures_of(evaluation.CocoMetric(**options), samples)] * 2


def test_each_image_is_checked_by_one_rank_and_both_map_one_index(tmp_path, on_two_ranks, monkeypatch):
    write_shapes(tmp_path, 'train', 8, size=(48, 64), object_size=(16, 24))
    write_shapes(tmp_path, 'val', 3, size=(48, 64), object_size=(16, 24))
    paths = []
    read = ImageReader.read
    has_begun = [multiprocessing.get_context('fork').Event() for _ in range(2)]

    def read_once_both_have_begun(self, image_id, path):
        has_begun[torch.distributed.get_rank()].set()
        assert all(event.wait(200) for event in has_begun)
        paths.append(path)
        return read(self, image_id, path)

    monkeypatch.setattr(ImageReader, 'read', read_once_both_have_begun)
    monkeypatch.setattr(_image_check, '_IMAGES_IN_A_TURN', 2)

    def start(rank):
        options = dict(data_root=str(tmp_path), data_prefix=dict(img='images'), cache=str(tmp_path / 'cache'))
        dataset = CocoFolderDataset(ann_file='train.json', **options)
        checked = list(paths)
        with open('/proc/self/maps') as maps:
            mapped = {tuple(line.split()[4:]) for line in maps if str(tmp_path / 'cache') in line}
        if rank == 0:  # A dataset that only one rank builds waits for no other.
            assert len(CocoFolderDataset(ann_file='val.json', **options)) == 3
        return checked, mapped, [dataset.get_data_info(index) for index in range(len(dataset))]

    (checked, mapped, samples), (other_checked, other_mapped, other_samples) = on_two_ranks(start)
    assert checked and other_checked
    assert sorted(checked + other_checked) == [sample['img_path'] for sample in samples]
    assert len(mapped) == 1 and mapped == other_mapped
    assert samples == other_samples
