"""Tokens of English against the COCO scorer's, and of other scripts against their spelling."""

# ruff: noqa: RUF001

import numpy as np
import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

import featurize
from caption import tokenize
from caption.text.tokens import Tokenizer


def coco_tokens(texts):
    tokenized = PTBTokenizer().tokenize({number: [{"caption": text}] for number, text in enumerate(texts)})
    return [tokens for (tokens,) in tokenized.values()]


def test_english():
    text = "A man's well-known dog (a pug) can't bark, e.g. at 3.5 mph... \"Really?!\" He's gonna go."
    expected = "a man 's well-known dog -lrb- a pug -rrb- ca n't bark e.g. at 3.5 mph really ?! he 's gon na go"
    assert tokenize(text) == expected.split()
    assert tokenize("a\r\nb\rc") == ["a", "b", "c"]


@pytest.mark.needs("java")
def test_tokens_of_the_datasets_english_captions(data):
    texts = []
    for path in sorted((data / "annotations").glob("*/*")):
        if path.name != "youtube_mapping.txt":
            for captions in featurize.read_references(path).values():
                texts += [" ".join(text.split()) for text in captions]
    assert len(texts) > 300_000
    sample = texts[::4]
    same = [" ".join(tokenize(text)) == theirs for text, theirs in zip(sample, coco_tokens(sample), strict=True)]
    assert np.mean(same) >= 0.9999
    assert [text for text in texts if not text.isascii() and tokenize(text) != Tokenizer.TREEBANK.split(text)] == []


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("बच्चे मैदान में दौड़ते हैं।", "बच्चे मैदान में दौड़ते हैं"),
        ("நாய் ஓடுகிறது.", "நாய் ஓடுகிறது"),
        ("ছেলেটি খেলছে॥", "ছেলেটি খেলছে"),
        ("ශ්\u200dරී ලංකා", "ශ්\u200dරී ලංකා"),
        ("سگ می\u200cدود، چرا؟", "سگ می\u200cدود چرا"),
        ("\u200fكَلْبٌ يَجْرِي\u200f", "كَلْبٌ يَجْرِي"),
        ("כֶּלֶב של צה״ל", "כֶּלֶב של צה״ל"),
        ("Пёс ловит «м’яч» — кто-то", "пёс ловит м'яч кто-то"),
        ("ውሻው፡ይሮጣል።", "ውሻው ይሮጣል"),
        ("개가 달린다。", "개가 달린다"),
        ("¿Dónde está el niño?", "dónde está el niño"),
        ("Der Hund „läuft“", "der hund läuft"),
        ("一只狗，在“跑”！（快）", "一 只 狗 在 跑 快"),
        ("3个人穿T恤、看NBA。", "3 个 人 穿 t 恤 看 nba"),
        ("𠮷野家", "𠮷 野 家"),
        ("犬が「ボール」を・追う々", "犬 が ボ ー ル を 追 う 々"),
        ("หมาวิ่ง\u200bเร็ว", "ห ม า วิ่ ง เ ร็ ว"),
        ("ឆ្កែរត់។", "ឆ្ កែ រ ត់"),
        ("ခွေးပြေး။", "ခွေး ပြေး"),
        ("café 👩\u200d🍳 ok", "café ok"),
    ],
)
def test_other_scripts(text, tokens):
    assert tokenize(text) == tokens.split()
    assert tokenize(Tokenizer.UNICODE.join(tokens.split())) == tokens.split()


def test_the_users_own_words_are_kept_on_request():
    assert tokenize("一只 小狗，在 跑。", segmented=True) == ["一只", "小狗", "在", "跑"]
    assert tokenize("หมา วิ่ง", segmented=True) == ["หมา", "วิ่ง"]


@pytest.mark.parametrize("text", ["the man's dog (a pug) isn't here", "3个人穿t恤", "หมาวิ่งเร็ว", "개가 달린다"])
def test_tokens_are_joined_as_their_script_is_written(text):
    assert Tokenizer.UNICODE.join(tokenize(text)) == text
