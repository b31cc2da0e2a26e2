"""What a page says to someone who was sent it. These need no browser."""

import datetime
import html
import re

import pytest

import traincast
from traincast.hardware.catalogue import all_cards
from traincast.memory.layers import summed_names
from traincast.memory.timeline import Allocation, MemoryTimeline
from traincast.report import blocks
from traincast.report.formats import page
from traincast.report.formats.markdown import as_markdown
from traincast.results import Caveat
from traincast.results.caveats import with_caveats
from traincast.trace import records

BERT = ["--shipped", "--workload", "bert"]


def words_of(markup):
    return " ".join(html.unescape(re.sub(r"(?s)<(style|script)>.*?</\1>|<[^>]*>", " ", markup)).split())


def test_a_plan_names_every_card(catalogue_plan):
    markup = catalogue_plan.page.read_text()
    table = re.search(r'(?s)searchable" .*?</table>', markup)[0]
    names = re.findall(r'data-heading="card">([^<]+)', table)
    assert sorted(map(html.unescape, names)) == sorted(card.name for card in all_cards() if not card.is_slice)
    assert "Not shown" not in markup


def test_the_top_has_the_model_the_date_and_the_command_without_its_secrets(runs, command, tmp_path):
    days = [datetime.date.today()]
    command("fit", "--trace", runs.before, "--html", "hf_" + "x" * 34)
    days.append(datetime.date.today())
    markup = (tmp_path / ("hf_" + "x" * 34)).read_text()
    top = words_of(markup.partition("<body")[2].partition(">")[2].partition("<header>")[0])
    assert top in [f"Sequential {day.day} {day:%B %Y} traincast fit --trace {runs.before} --html '***'" for day in days]


@pytest.mark.parametrize("question", [["fit"], ["plan", "--steps", "100"]], ids=["fit", "plan"])
def test_vary_gives_each_cards_capacity(question, command, tmp_path):
    done = command(*question, *BERT, "--gpu", "3060", "--gpu", "3090", "--vary", "batch=8,32", "--html", "page.html")
    for shown in (done.out, words_of((tmp_path / "page.html").read_text())):
        assert "11.63 GiB" in shown and "23.56 GiB" in shown


def test_backticks_become_code():
    message = "Run `pip install <a> && b` (or `c`), not a`b."
    result = with_caveats(traincast.fit(workload="bert", shipped=True, gpu="3090"), Caveat("any", message))
    assert "Run <code>pip install &lt;a&gt; &amp;&amp; b</code> (or <code>c</code>), not a`b." in page.write(result)
    markdown = as_markdown([blocks.section(None, blocks.text(message))], ())
    assert markdown == "Run `pip install <a> && b` (or `c`), not `` a`b. ``\n"


def summed(weights):
    """The names that are left of modules which each hold a weight of the given size."""
    site = records.Site(0, "other", "", "", "")
    allocations = [Allocation(size, 0, False, "parameters", site, name, 0) for name, size in weights.items()]
    return set(summed_names(MemoryTimeline.of(allocations, [])).values())


@pytest.mark.parametrize(
    ("layer", "name"),
    [
        ("layers.encoder_layer_{}", "layers.encoder_layer_*"),
        ("layer.{}", "layer.*"),
        ("features.denselayer{}", "features.denselayer*"),
        ("Mixed_{}b", "Mixed_*"),
        ("block{}_up", "block*_up"),
    ],
)
def test_repeated_layers_are_summed_however_they_are_numbered(layer, name):
    parts = ("", ".ln_1", ".ln_2", ".mlp.0", ".mlp.3", ".branch1x1.conv", ".branch3x3.conv")
    weights = {f"Net.{layer.format(index)}{part}": 64 for index in range(12) for part in parts}
    assert summed(weights) == {f"Net.{name}{part}" for part in parts}


def test_bare_layers_are_summed_only_where_they_are_alike():
    weights = {"Net.0": 8, "Net.2": 64, "Net.4": 64, "Net.6": 64, "Net.8": 16, "Net.resnet50.fc": 4, "Net2": 1}
    assert summed(weights) == {"Net.0", "Net.*", "Net.8", "Net.resnet50.fc", "Net2"}
