"""Decode a clip once, and cut its pictures and sound into what each extractor needs.

`decode` is the way in. The data passes through the other modules in this order:

    container, stream_choice    open a file safely and choose its streams
    packets, joins              read its packets, and put joined recordings on one clock
    streams                     decodes packets into frames with times, and notes errors for `damage` to judge
    timeline                    finds second 0, seeks to a span, and says what was wrong with each stream
    display, picture, filters   turn a frame into the upright RGB view that a player shows
    frame_samplers              choose the frames that each feature gets
    downmix, sound_samplers     mix the sound to mono and resample it, for `sound_windows` to cut
    sound_tracks, track_sum     choose among several sound tracks, and add them up

`full_decode` runs those on every frame of a clip. `shortcut` runs them on spans of one file at once, with `on_demand`
decoding only the frames that are taken. `packet_index` measures a file from its packets. `structure` reads the sizes
that its container declares, and `track_headers` its edit lists and crops. In place of a video, `frame_folder` reads a
folder of numbered pictures, and `image_files` the formats that need Pillow.

`playback` gives a clip's frames and sound to an encoder. `fixes` finds the files that an earlier release misread.
"""
