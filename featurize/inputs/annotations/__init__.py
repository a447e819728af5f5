"""Read what people write about their videos: tables, JSON, JSONL and subtitles.

Each format gives RawRecords, which have the file's own column names. `columns` says what those names mean, `cells`
what the values mean, and `lines` joins the two into Lines, which are the same for every format.
"""
