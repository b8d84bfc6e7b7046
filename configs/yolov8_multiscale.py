# YOLOv8-s on COCO, at a new size every ten iterations.
_base_ = './yolov8.py'

model = dict(data_preprocessor=dict(transforms=[dict(type='mmbatch.MultiScale', size_range=(480, 800), interval=10)]))
