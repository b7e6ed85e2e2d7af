//! Random edits against a plain map, under two sets of thresholds.

use std::collections::BTreeMap;

use super::*;

type Listed = Vec<(StreamId, Vec<Vec<u8>>)>;

fn list<'a>(entries: impl Iterator<Item = StreamEntry<'a>>) -> Listed {
    entries.map(|entry| (entry.id, entry.words().map(Vec::from).collect())).collect()
}

fn contents(stream: &Stream) -> (Listed, StreamId, u64, StreamId, OrdMap<Name, Group>) {
    let entries = list(stream.entries.starting_at(StreamId::ZERO));
    (entries, stream.last_id, stream.entries_added, stream.max_deleted, stream.groups.clone())
}

fn rebuilt(stream: &Stream) -> Stream {
    let (mut copy, mut cursor) = (Stream::default(), Some(Default::default()));
    while let Some(next) = cursor {
        cursor = stream.rebuild(next, &mut |edit| assert!(copy.apply(&edit, &Thresholds::default())));
    }
    copy
}

#[test]
fn random_edits_match_a_model_whatever_the_thresholds() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let limits =
            [(rng.usize(1..9), 0), (0, rng.usize(..2000))].map(|(stream_node_entries, stream_node_bytes)| {
                Thresholds { stream_node_entries, stream_node_bytes, ..Thresholds::default() }
            });
        let (mut streams, mut model) = (<[Stream; 2]>::default(), BTreeMap::new());
        let (mut buffer, mut frozen) = (Vec::new(), (Stream::default(), contents(&Stream::default())));
        for step in 0..3000 {
            let last_id = streams[0].last_id;
            let id = StreamId { ms: rng.u64(..last_id.ms + 2), seq: rng.u64(..3) };
            let (group, consumer) =
                (&[rng.u8(..2)][..], &[rng.u8(..if seed % 2 == 0 { 3 } else { 250 })][..]);
            let edit = match rng.u16(..1000) {
                0..350 => {
                    let id = StreamId { ms: last_id.ms + rng.u64(..2), seq: id.seq };
                    let word = |_| vec![b'a'; [1, 1, 1, 1, 0, 127, 128][rng.usize(..7)]];
                    let words: Vec<_> = (0..2 + step % 2 * 2).map(word).collect();
                    let fields = Run::pack(&words, &mut buffer);
                    (id > last_id).then(|| model.insert(id, words));
                    StreamEdit::Add { id, fields }
                }
                350..450 => {
                    let id = if rng.bool() { id } else { last_id };
                    model.remove(&id);
                    StreamEdit::Remove(id)
                }
                450..455 => {
                    let count = rng.usize(..20);
                    (0..count).for_each(|_| _ = model.pop_first());
                    StreamEdit::KeepNewest(model.len())
                }
                455..500 => {
                    let top = model.keys().next_back().copied().filter(|_| rng.bool());
                    StreamEdit::SetCounters {
                        last_id: top.unwrap_or(id),
                        entries_added: step,
                        max_deleted: id,
                    }
                }
                500..520 => StreamEdit::SetGroup { group, last_delivered: id, entries_read: Some(step) },
                520 => StreamEdit::RemoveGroup(group),
                521..525 => StreamEdit::RemoveConsumer { group, consumer },
                525..670 => {
                    StreamEdit::SetConsumer { group, consumer, seen_at: rng.i64(..), active_at: None }
                }
                670..700 => StreamEdit::Release { group, id, deliveries: step },
                700 => StreamEdit::SetRetention(Retention { seconds: 0, messages: rng.u32(1..4) * 100 }),
                701..705 => StreamEdit::Forget { now: id.ms as i64, most: 9 },
                705..780 => StreamEdit::Remember { producer: group, message: consumer, id },
                780..950 => StreamEdit::SetPending { group, id, consumer, delivered_at: 1, deliveries: step },
                _ => StreamEdit::RemovePending { group, id },
            };
            assert_eq!(streams[0].apply(&edit, &limits[0]), streams[1].apply(&edit, &limits[1]));
            if step % 100 > 0 {
                continue;
            }
            for stream in &streams {
                let cloned = |(id, words): (&StreamId, &Vec<_>)| (*id, words.clone());
                assert_eq!(stream.len(), model.len());
                assert_eq!(
                    list(stream.entries.starting_at(id)),
                    Vec::from_iter(model.range(id..).map(cloned))
                );
                assert_eq!(
                    list(stream.entries.backward_from(id)),
                    Vec::from_iter(model.range(..=id).rev().map(cloned))
                );
                assert_eq!(stream.entries.excess(Keep::From(id)), model.range(..id).count());
                assert_eq!(contents(&rebuilt(stream)), contents(&streams[0]));
                assert_eq!(rebuilt(stream).producers, stream.producers);
            }
            for group in streams[0].groups.values() {
                let owned = group
                    .consumers
                    .iter()
                    .flat_map(|(name, consumer)| consumer.pending.iter().map(move |id| (id, name)));
                let mut owned: Vec<_> = owned.collect();
                owned.sort();
                let by_age =
                    group.longest_idle().map(|(_, id)| id).collect::<std::collections::BTreeSet<_>>();
                assert!(
                    by_age.iter().eq(group.pending.keys()) && group.longest_idle().count() == by_age.len()
                );
                assert_eq!(
                    owned,
                    Vec::from_iter(
                        group
                            .pending
                            .iter()
                            .filter_map(|(id, pending)| Some((id, pending.consumer.as_ref()?)))
                    )
                );
            }
            assert_eq!(contents(&frozen.0), frozen.1, "a copy does not change");
            frozen = (streams[0].clone(), contents(&streams[0]));
        }
    }
}

#[test]
fn an_entry_without_whole_pairs_is_refused() {
    for words in [&[][..], &["name"], &["name", "value", "name"]] {
        let mut buffer = Vec::new();
        let edit = StreamEdit::Add { id: StreamId::MAX, fields: Run::pack(words, &mut buffer) };
        assert!(!Stream::default().apply(&edit, &Thresholds::default()));
    }
}
