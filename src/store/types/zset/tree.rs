//! The order of a large sorted set: a B+-tree whose branches count the items below them.
//!
//! Nodes are shared between clones, and a write copies the shared ones on its path. Leaves are therefore
//! not linked: a walk descends again for each.

use std::ops::Range;
use std::sync::Arc;

use super::Scored;

/// A node splits on reaching this many items or children.
const WIDE: usize = 64;
/// A node below this joins a neighbour.
const NARROW: usize = WIDE / 4;
const INLINE_LEN: usize = 22;

/// Short members lie in the node, which saves an allocation and a cache miss for each.
#[derive(Clone)]
enum Member {
    Inline(u8, [u8; INLINE_LEN]),
    Shared(Arc<[u8]>),
}

#[derive(Clone)]
struct Item {
    score: f64,
    member: Member,
}

impl Item {
    fn new((member, score): Scored) -> Item {
        if member.len() > INLINE_LEN {
            return Item { score, member: Member::Shared(member.into()) };
        }
        let mut bytes = [0; INLINE_LEN];
        bytes[..member.len()].copy_from_slice(member);
        Item { score, member: Member::Inline(member.len() as u8, bytes) }
    }

    #[inline]
    fn scored(&self) -> Scored<'_> {
        match &self.member {
            Member::Inline(len, bytes) => (&bytes[..usize::from(*len)], self.score),
            Member::Shared(bytes) => (bytes, self.score),
        }
    }
}

#[derive(Clone)]
enum Node {
    Leaf(Vec<Item>),
    Branch(Vec<Child>),
}

#[derive(Clone)]
struct Child {
    /// Always an item that is present: a search by member alone would be misled by one that has gone.
    first: Item,
    len: usize,
    node: Arc<Node>,
}

impl Child {
    fn new(node: Node) -> Child {
        Child { first: node.first().clone(), len: node.len(), node: Arc::new(node) }
    }
}

/// The child that holds `rank`, and the rank within it.
#[inline]
fn child_at(children: &[Child], mut rank: usize) -> (usize, usize) {
    let mut index = 0;
    while rank >= children[index].len {
        rank -= children[index].len;
        index += 1;
    }
    (index, rank)
}

impl Node {
    fn width(&self) -> usize {
        match self {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => children.len(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Node::Leaf(items) => items.len(),
            Node::Branch(children) => children.iter().map(|child| child.len).sum(),
        }
    }

    fn first(&self) -> &Item {
        match self {
            Node::Leaf(items) => &items[0],
            Node::Branch(children) => &children[0].first,
        }
    }

    fn split_off(&mut self, at: usize) -> Child {
        Child::new(match self {
            Node::Leaf(items) => Node::Leaf(items.split_off(at)),
            Node::Branch(children) => Node::Branch(children.split_off(at)),
        })
    }

    /// Returns the new right sibling, if the node had to split.
    fn insert(&mut self, new: Scored) -> Option<Child> {
        let is_before = |item: &Item| super::precedes(item.scored(), new);
        let position = match self {
            Node::Leaf(items) => {
                let position = items.partition_point(is_before);
                items.insert(position, Item::new(new));
                position
            }
            Node::Branch(children) => {
                let before = children.partition_point(|child| is_before(&child.first));
                let index = before.saturating_sub(1);
                let child = &mut children[index];
                if before == 0 {
                    child.first = Item::new(new);
                }
                child.len += 1;
                let sibling = Arc::make_mut(&mut child.node).insert(new)?;
                child.len -= sibling.len;
                children.insert(index + 1, sibling);
                index + 1
            }
        };
        // Rising scores are common, and even splits would leave all their nodes half empty.
        let kept = if position == WIDE - 1 { WIDE - NARROW } else { WIDE / 2 };
        (self.width() >= WIDE).then(|| self.split_off(kept))
    }

    /// Removes up to `most` items from `rank` on, as far as their leaf goes, and tells how many.
    fn remove_run(&mut self, rank: usize, most: usize, removed: &mut impl FnMut(&[u8])) -> usize {
        match self {
            Node::Leaf(items) => {
                let end = items.len().min(rank + most);
                items.drain(rank..end).for_each(|item| removed(item.scored().0));
                end - rank
            }
            Node::Branch(children) => {
                let (index, rank) = child_at(children, rank);
                let child = &mut children[index];
                let node = Arc::make_mut(&mut child.node);
                let count = node.remove_run(rank, most, removed);
                child.len -= count;
                if node.width() < NARROW {
                    join(children, index.saturating_sub(1));
                } else if rank == 0 {
                    child.first = node.first().clone();
                }
                count
            }
        }
    }
}

/// Makes one child of the two from `index` on, or two even ones if that would be too wide.
fn join(children: &mut Vec<Child>, index: usize) {
    let right = Arc::unwrap_or_clone(children.remove(index + 1).node);
    let left = &mut children[index];
    let node = Arc::make_mut(&mut left.node);
    fn append<T>(left: &mut Vec<T>, right: Vec<T>) {
        left.reserve_exact(right.len());
        left.extend(right);
    }
    match (&mut *node, right) {
        (Node::Leaf(left), Node::Leaf(right)) => append(left, right),
        (Node::Branch(left), Node::Branch(right)) => append(left, right),
        _ => unreachable!("all leaves are at one depth"),
    }
    let sibling = (node.width() >= WIDE).then(|| node.split_off(node.width() / 2));
    (left.first, left.len) = (node.first().clone(), node.len());
    if let Some(sibling) = sibling {
        children.insert(index + 1, sibling);
    }
}

#[derive(Clone)]
pub struct Tree {
    root: Node,
}

impl Default for Tree {
    fn default() -> Tree {
        Tree { root: Node::Leaf(Vec::new()) }
    }
}

impl Tree {
    /// The member must be absent.
    pub fn insert(&mut self, new: Scored) {
        if let Some(sibling) = self.root.insert(new) {
            self.root = Node::Branch(vec![Child::new(std::mem::take(self).root), sibling]);
        }
    }

    /// All of `ranks` must exist.
    pub fn remove(&mut self, ranks: Range<usize>, mut removed: impl FnMut(&[u8])) {
        let mut left = ranks.len();
        while left > 0 {
            left -= self.root.remove_run(ranks.start, left, &mut removed);
            if let Node::Branch(children) = &mut self.root
                && children.len() == 1
            {
                self.root = Arc::unwrap_or_clone(children.remove(0).node);
            }
        }
    }

    pub fn partition_point(&self, is_before: impl Fn(Scored) -> bool) -> usize {
        let (mut node, mut rank) = (&self.root, 0);
        loop {
            match node {
                Node::Leaf(items) => return rank + items.partition_point(|item| is_before(item.scored())),
                Node::Branch(children) => {
                    let index = children[1..].partition_point(|child| is_before(child.first.scored()));
                    rank += children[..index].iter().map(|child| child.len).sum::<usize>();
                    node = &children[index].node;
                }
            }
        }
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { root: &self.root, leaf: &[], leaf_start: 0 }
    }

    /// Bytes on the heap for `len` items, estimated from about `samples` of them.
    pub fn memory_usage(&self, len: usize, samples: usize) -> usize {
        let (mut reader, samples) = (self.reader(), samples.max(1).min(len));
        let lengths = (0..samples).map(|rank| reader.at(rank).0.len());
        let outside: usize = lengths.filter(|&len| len > INLINE_LEN).map(|len| len + 16).sum();
        // Nodes are about two thirds full.
        len * (size_of::<Item>() * 3 / 2 + outside / samples.max(1))
    }
}

/// Finds items by rank, in constant time while they are in the same leaf as the last.
pub struct Reader<'a> {
    root: &'a Node,
    leaf: &'a [Item],
    leaf_start: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn at(&mut self, rank: usize) -> Scored<'a> {
        if let Some(item) = self.leaf.get(rank.wrapping_sub(self.leaf_start)) {
            return item.scored();
        }
        let (mut node, mut within) = (self.root, rank);
        loop {
            match node {
                Node::Leaf(items) => {
                    (self.leaf, self.leaf_start) = (items, rank - within);
                    return items[within].scored();
                }
                Node::Branch(children) => {
                    let (index, rank) = child_at(children, within);
                    (node, within) = (&children[index].node, rank);
                }
            }
        }
    }
}

#[cfg(test)]
impl Tree {
    /// Asserts what every branch says of its children, and returns the depth.
    pub fn checked_depth(&self) -> usize {
        fn depth(node: &Node) -> usize {
            assert!(node.width() < WIDE);
            let Node::Branch(children) = node else { return 1 };
            let depths = children.iter().map(|child| {
                assert!(child.node.width() >= NARROW);
                assert_eq!(
                    (child.len, child.first.scored()),
                    (child.node.len(), child.node.first().scored())
                );
                depth(&child.node)
            });
            1 + depths.reduce(|one, other| if one == other { one } else { panic!("uneven") }).unwrap()
        }
        depth(&self.root)
    }
}
