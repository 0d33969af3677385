"""Guests that boot when a test first asks, and serve the rest of the run: leave them as found."""

import pytest

from support.browser import Browser

from .guest import Guest
from .parts import Kernel
from .server import Server


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.failed:
        report.sections += [(f"console of the {guest.arch} guest", guest.console[-2000:])
                            for guest in Guest.running]


@pytest.fixture(scope="session")
def x86_guest():
    with Guest("x86_64", vcpus=2) as guest:
        yield guest


@pytest.fixture(scope="session")
def arm_guest():
    """No PMU."""
    with Guest("arm64", vcpus=2) as guest:
        yield guest


@pytest.fixture(scope="session")
def arm_pmu_guest():
    with Guest("arm64", pmu=True) as guest:
        yield guest


@pytest.fixture(scope="session")
def old_kernel():
    """Debian 11's Linux 5.10."""
    try:
        return Kernel("x86_64", release="bullseye")
    except AssertionError as failure:
        pytest.skip(f"mirrors drop a release some time after its end of life: {failure}")


@pytest.fixture(scope="session")
def old_guest(old_kernel):
    with Guest("x86_64", vcpus=2, kernel=old_kernel) as guest:
        yield guest


@pytest.fixture(scope="session")
def server():
    """Debian with systemd and sshd."""
    with Server() as guest:
        yield guest


@pytest.fixture(params=["x86_guest", "arm_guest"])
def each_guest(request):
    """Runs a test once on each architecture."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def boot():
    """Boots guests, with Guest's arguments, for one test."""
    booted = []

    def boot_one(*arguments, **options):
        booted.append(Guest(*arguments, **options))
        return booted[-1]

    yield boot_one
    for guest in booted:
        guest.close()


@pytest.fixture(scope="module")
def chromium():
    with Browser() as started:
        yield started


@pytest.fixture
def page(chromium):
    """Only a refusal that a test provokes may be logged: no exception, and no breach of policy."""
    yield chromium
    chromium.open("about:blank")
    assert [error for error in chromium.errors() if "Failed to load resource" not in error] == []
