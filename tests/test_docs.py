"""The examples of the docs and the README, run in order in one folder."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from examples import MAINS, ROOT, Example, examples_of, our_commands, pages, parse, run_example, shows
from making import downloaded, run

import caption
import featurize

COMMANDS = [(program, name) for program in MAINS for name in MAINS[program].commands]


@pytest.mark.parametrize("with_models", [False, pytest.param(True, marks=pytest.mark.models)])
def test_examples_print_what_the_docs_show(with_models, tmp_path, monkeypatch, request):
    downloaded(featurize.load_pipeline("light")["resnet18"])
    if with_models:
        shutil.copy(request.getfixturevalue("data") / "odd/nasa_13013.mp4", tmp_path)
    monkeypatch.chdir(tmp_path)
    compared = 0
    differences = []
    for page in pages():
        for example in examples_of(page):
            printed = run_example(example, with_models)
            if printed is None:
                continue
            compared += example.output is not None
            if not shows(example, printed):
                differences.append(f"In {page.name},\n{example.source}prints\n{printed}")
    assert not differences, "\n".join(differences)
    assert compared > 25
    assert "00:00:00,000 --> " in Path("holiday.srt").read_text()


@pytest.mark.parametrize(
    ("printed", "is_shown"),
    [
        ("12 clips\nmore\nDone in 0.5 s", True),
        ("12 videos\nDone in 1 s", False),
        ("12 clips\nDone in 1 s\nmore", False),
    ],
)
def test_only_numbers_and_left_out_lines_may_differ(printed, is_shown):
    assert shows(Example("sh", "", "", "", "3 clips\n...\nDone in 2.25 s\n"), printed) == is_shown


@pytest.mark.parametrize(
    ("printed", "is_shown"),
    [
        ('{"caption": "two dogs, running"}\n00:00:03,000 --> 00:00:04,500\nEpoch 7: done', True),
        ('{"text": "a cat"}\n00:00:00,000 --> 00:00:01,000\nEpoch 1: kept', False),
        ('{"caption": "a cat"}\nno times\nEpoch 1: kept', False),
        ('{"caption": "a cat"}\n00:00:00,000 --> 00:00:01,000\nError: no such file', False),
        ('{"caption": "a cat"}\n00:00:00,000 --> 00:00:01,000', False),
    ],
)
def test_words_that_vary_keep_their_form(printed, is_shown):
    output = '{"caption": "a cat"}\n00:00:00,000 --> 00:00:01,000\nEpoch 1: kept\n'
    assert shows(Example("sh", "", "", "varies", output), printed) == is_shown


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_each_help_has_an_example_and_explains_each_option(program, name):
    examples = our_commands(run(program, name, "--help").stdout.partition("Example")[2].partition("Options:")[0])
    assert examples
    assert all(parse(*words).command.name == name for words in examples)
    options = [option for option in MAINS[program].commands[name].params if option.param_type_name == "option"]
    assert [option.name for option in options if not (option.help or option.hidden)] == []


def test_completion():
    wanted = {"_FEATURIZE_COMPLETE": "bash_complete", "COMP_WORDS": "featurize ext", "COMP_CWORD": "1"}
    assert b"extract" in subprocess.check_output([sys.executable, "-m", "featurize"], env=os.environ | wanted)


def test_the_reference_lists_each_public_name():
    groups = yaml.safe_load((ROOT / "docs/site/public_names.yaml").read_text())
    public = {f"{package.__name__}.{name}" for package in (featurize, caption) for name in package.__all__}
    assert set().union(*groups.values()) == public


def test_links_lead_to_files():
    for page in [*pages(), ROOT / "CONTRIBUTING.md"]:
        links = re.findall(r"\]\(([^):#]+)[#)]", page.read_text("utf-8"))
        assert [link for link in links if not (page.parent / link).exists()] == [], page
