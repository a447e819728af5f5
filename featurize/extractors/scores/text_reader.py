"""Find and read lines of text, with the PP-OCR networks that come in RapidOCR's package.

RapidOCR's own code turns the networks' outputs into boxes and words. OpenCV runs the networks, because RapidOCR's
engines download what they lack, and its default one, ONNX Runtime, sends telemetry.
"""

from pathlib import Path

import cv2
import numpy as np
import onnx
from rapidocr.ch_ppocr_det import TextDetector
from rapidocr.ch_ppocr_det.utils import DBPostProcess
from rapidocr.ch_ppocr_rec.utils import CTCLabelDecode
from rapidocr.utils.process_img import get_rotate_crop_image

DETECTOR_STRIDE = 32  # pixels, of which the sides of its input must be multiples
LINE_HEIGHT = 48  # pixels, as the recognizer takes a line
LINE_STRIDE = 32
MAX_LINE_WIDTH = 1600
LINE_STRETCH = 1.4  # wide video has been squeezed into a square, and narrow letters are misread more than broad ones


class TextReader:
    """Pictures are RGB. A box is its four corners, (4, 2) as x and y, clockwise from the top left."""

    def __init__(self, detector: Path, recognizer: Path) -> None:
        self._detector = cv2.dnn.readNetFromONNX(str(detector))
        self._recognizer = cv2.dnn.readNetFromONNX(str(recognizer))
        self._boxes_of = DBPostProcess(thresh=0.3, box_thresh=0.5, unclip_ratio=1.6, use_dilation=True)
        metadata = {entry.key: entry.value for entry in onnx.load(recognizer, load_external_data=False).metadata_props}
        self._text_of = CTCLabelDecode(metadata["character"].splitlines())

    def find(self, picture: np.ndarray) -> list[np.ndarray]:
        """The boxes of the lines, in reading order. They are looked for at half the size, which is enough."""
        height, width = (DETECTOR_STRIDE * round(side / 2 / DETECTOR_STRIDE) for side in picture.shape[:2])
        small = cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)
        boxes, _ = self._boxes_of(_run(self._detector, small), picture.shape[:2])
        return [box.astype(np.float32) for box in TextDetector.sorted_boxes(boxes)]

    def read(self, picture: np.ndarray, box: np.ndarray) -> tuple[str, float]:
        """The text in a box, and the recognizer's confidence from 0 to 1."""
        line = get_rotate_crop_image(picture, box)
        strides = round(LINE_STRETCH * LINE_HEIGHT * line.shape[1] / line.shape[0] / LINE_STRIDE)
        width = min(max(strides, 1) * LINE_STRIDE, MAX_LINE_WIDTH)
        results, _ = self._text_of(_run(self._recognizer, cv2.resize(line, (width, LINE_HEIGHT))))
        text, confidence = results[0]
        return text.strip(), float(confidence)


def _run(network: cv2.dnn.Net, picture: np.ndarray) -> np.ndarray:
    """Both networks take BGR, from -1 to 1."""
    network.setInput(cv2.dnn.blobFromImage(picture, 1 / 127.5, mean=(127.5,) * 3, swapRB=True))
    return np.array(network.forward())
