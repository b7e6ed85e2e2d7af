use super::*;

fn chunked_by(list_chunk: i64) -> Thresholds {
    Thresholds { list_chunk, ..Thresholds::default() }
}

fn apply_to_model(model: &mut Vec<Vec<u8>>, edit: ListEdit) -> bool {
    let len = model.len();
    match edit {
        ListEdit::Push(end, item) => model.insert(if end == End::Front { 0 } else { len }, item.into()),
        ListEdit::Trim(End::Front, count) if len > 0 => drop(model.drain(..count.min(len))),
        ListEdit::Trim(End::Back, count) if len > 0 => model.truncate(len.saturating_sub(count)),
        ListEdit::Set { index, item } if index < len => model[index] = item.into(),
        ListEdit::InsertBeside { pivot, side, item } => {
            let Some(at) = model.iter().position(|known| known == pivot) else { return false };
            model.insert(at + usize::from(side == End::Back), item.into());
        }
        ListEdit::Remove { from, most, item } => {
            let mut copies: Vec<_> = (0..len).filter(|&index| model[index] == item).collect();
            if from == End::Back {
                copies.reverse();
            }
            copies.truncate(most);
            copies.sort();
            copies.iter().rev().for_each(|&index| drop(model.remove(index)));
            return !copies.is_empty();
        }
        _ => return false,
    }
    true
}

#[test]
fn agrees_with_a_vector_and_leaves_its_clones_alone() {
    let mut rng = fastrand::Rng::with_seed(5);
    let items = [0, 1, 2, 3, 9, 40, 254, 255, 256, 1000, 9000].map(|len| vec![u8::MAX; len]);
    for setting in [i64::MIN, -2, -1, 0, 1, 2, 5, 128, i64::MAX] {
        let (mut list, mut model) = (List::default(), Vec::new());
        let mut earlier = (list.clone(), model.clone());
        for round in 0..4000 {
            let thresholds = chunked_by(if rng.u8(..50) == 0 { 3 } else { setting });
            let (item, index) = (&items[rng.usize(..items.len())][..], rng.usize(..model.len() + 2));
            let end = if rng.bool() { End::Front } else { End::Back };
            let count = if rng.u8(..60) == 0 { usize::MAX } else { rng.usize(..4) };
            let edit = match rng.u8(..12) {
                0..5 => ListEdit::Push(end, item),
                5..8 => ListEdit::InsertBeside { pivot: &items[rng.usize(..items.len())], side: end, item },
                8..10 => ListEdit::Set { index, item },
                10 => ListEdit::Trim(end, count),
                _ => ListEdit::Remove { from: end, most: count, item },
            };
            assert_eq!(list.apply(&edit, &thresholds), apply_to_model(&mut model, edit));
            assert_eq!((list.len(), list.get(index)), (model.len(), model.get(index).map(Vec::as_slice)));
            assert_eq!(list.outermost(End::Front), model.first().map(Vec::as_slice));
            assert_eq!(list.outermost(End::Back), model.last().map(Vec::as_slice));
            assert!(model.is_empty() || (0..list.chunk_count()).all(|at| list.chunk(at).len() > 0));
            if round % 20 == 0 {
                assert!(list.iter().eq(&model) && list.inwards(End::Back).eq(model.iter().rev()));
                assert!(earlier.0.iter().eq(&earlier.1));
                earlier = (list.clone(), model.clone());
            }
        }
        let (mut copy, mut cursor) = (List::default(), Some(0));
        while let Some(at) = cursor {
            cursor = list.rebuild(at, &mut |edit| assert!(copy.apply(&edit, &chunked_by(7))));
        }
        assert!(copy.iter().eq(&model));
    }
}

#[test]
fn chunks_stay_well_filled_and_a_short_list_is_compact_again() {
    let (mut list, thresholds) = (List::default(), chunked_by(10));
    list.apply(&ListEdit::Push(End::Back, b"pivot"), &thresholds);
    for index in 0..1999 {
        let item = if index % 10 == 0 { b"kept" } else { b"lost" };
        list.apply(
            &ListEdit::InsertBeside {
                pivot: b"pivot",
                side: if index % 2 == 0 { End::Front } else { End::Back },
                item,
            },
            &thresholds,
        );
    }
    assert!((200..=400).contains(&list.chunk_count()), "{}", list.chunk_count());
    list.apply(&ListEdit::Remove { from: End::Back, most: usize::MAX, item: b"lost" }, &thresholds);
    assert!((20..=40).contains(&list.chunk_count()), "{}", list.chunk_count());
    list.apply(&ListEdit::Trim(End::Front, 200), &thresholds);
    assert_eq!((list.len(), list.encoding()), (1, "listpack"));
}

#[test]
fn a_huge_setting_still_gives_small_chunks() {
    for setting in [i64::MIN, i64::MAX] {
        let mut list = List::default();
        (0..10_000).for_each(|_| _ = list.apply(&ListEdit::Push(End::Front, &[7; 98]), &chunked_by(setting)));
        assert!(list.chunk_count() >= 1_000_000 >> 16);
    }
}
