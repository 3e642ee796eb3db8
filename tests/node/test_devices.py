import pytest

from support.engines import python
from support.two_devices import check_against_the_cpu


def test_another_torch_device_mines_and_audits_with_the_bits_of_the_cpu(tmp_path):
    code = "import pathlib; from support import far_device, two_devices"
    python(f"{code}; two_devices.check_against_the_cpu(far_device.register(), pathlib.Path({str(tmp_path)!r}))")


@pytest.mark.gpu
def test_cuda_mines_and_audits_with_the_bits_of_the_cpu(tmp_path):
    check_against_the_cpu("cuda", tmp_path)
