//! A function's basic blocks, in an order that suits forward analysis, and their dominators.

use std::ops::Range;

use fsprof_binary::instructions::function::DecodedFunction;
use fsprof_binary::instructions::instruction::{Base, Effect, Expr, Flow};

#[derive(Clone, Debug, Default)]
pub(crate) struct Block {
    /// Empty for a way in from outside, and for the hub that all indirect jumps go through.
    pub(crate) positions: Range<usize>,
    /// Empty for a way in from outside.
    pub(crate) predecessors: Vec<usize>,
    dominator: Option<usize>,
}

pub(crate) struct Graph {
    /// Each after its predecessors, other than those that close a loop.
    pub(crate) blocks: Vec<Block>,
    block_at: Vec<usize>,
}

impl Graph {
    /// `diverges` tells, by its position, whether a call never comes back.
    pub(crate) fn new(function: &DecodedFunction, diverges: impl Fn(usize) -> bool) -> Self {
        let spans = spans(function);
        let successors = successors(function, &spans, diverges);
        let mut graph = Self { blocks: Vec::new(), block_at: vec![0; function.instructions.len()] };
        let mut visited = vec![false; successors.len()];
        let mut numbers = vec![0; successors.len()];
        // Landing pads and the like are not reached from the entry. They start afresh, and what
        // they bring to the blocks that are is left out: it would only blur those.
        for root in 0..spans.len() {
            let order = reverse_postorder(root, &successors, &mut visited);
            if order.is_empty() {
                continue;
            }
            let (way_in, start) = (graph.blocks.len(), spans[root].start);
            graph.blocks.push(Block { positions: start..start, ..Block::default() });
            for &span in &order {
                let positions = spans.get(span).cloned().unwrap_or_default();
                numbers[span] = graph.blocks.len();
                graph.block_at[positions.clone()].fill(numbers[span]);
                graph.blocks.push(Block { positions, ..Block::default() });
            }
            graph.blocks[way_in + 1].predecessors.push(way_in);
            for &from in &order {
                for &to in successors[from].iter().filter(|&&to| numbers[to] > way_in) {
                    graph.blocks[numbers[to]].predecessors.push(numbers[from]);
                }
            }
        }
        graph.find_dominators();
        graph
    }

    /// Whether the instruction at `position` runs only if the one at `other` does.
    pub(crate) fn implies(&self, position: usize, other: usize) -> bool {
        let wanted = self.block_at[other];
        self.dominators(self.block_at[position]).find(|&block| block <= wanted) == Some(wanted)
    }

    fn dominators(&self, block: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(block), |&block| self.blocks[block].dominator)
    }

    /// One pass in order is exact if every loop has one way in, as nearly all do.
    fn find_dominators(&mut self) {
        for block in 0..self.blocks.len() {
            let earlier = self.blocks[block].predecessors.iter().filter(|&&from| from < block);
            let common = earlier.copied().reduce(|mut a, mut b| {
                while a != b {
                    let later = if a > b { &mut a } else { &mut b };
                    *later = self.blocks[*later].dominator.unwrap_or(0);
                }
                a
            });
            self.blocks[block].dominator = common;
        }
    }
}

/// The positions of each block, in order of address.
fn spans(function: &DecodedFunction) -> Vec<Range<usize>> {
    let count = function.instructions.len();
    let continues = |at: usize| {
        matches!(function.instructions[at - 1].flow, Flow::Next | Flow::Call(_))
            && function.predecessors(at).is_some_and(|from| from[..] == [at - 1])
    };
    let starts: Vec<_> = (0..count).filter(|&at| at == 0 || !continues(at)).collect();
    let ends = starts.iter().skip(1).chain([&count]);
    starts.iter().zip(ends).map(|(&start, &end)| start..end).collect()
}

/// For each span, and then for the hub.
fn successors(
    function: &DecodedFunction,
    spans: &[Range<usize>],
    diverges: impl Fn(usize) -> bool,
) -> Vec<Vec<usize>> {
    let hub = spans.len();
    let span_at = |address| {
        let position = function.position(address)?;
        spans.binary_search_by_key(&position, |span| span.start).ok()
    };
    let ends_here =
        |at: usize| matches!(function.instructions[at].flow, Flow::Call(_)) && diverges(at);
    let after = |(index, span): (usize, &Range<usize>)| {
        let last = &function.instructions[span.end - 1];
        let runs_on = |next: &Range<usize>| {
            function.predecessors(next.start).is_none_or(|from| from.contains(&(span.end - 1)))
        };
        let next = spans.get(index + 1).is_some_and(runs_on).then_some(index + 1);
        let targets = match last.flow {
            Flow::Call(_) if next.is_some() && diverges(span.end - 1) => [None, None],
            Flow::Next | Flow::Call(_) => [next, None],
            // Go jumps back to the entry after it has grown the stack.
            Flow::Jump(target) if span_at(target) == Some(0) && span.clone().any(ends_here) => {
                [None, None]
            }
            Flow::Jump(target) => [span_at(target), None],
            Flow::Branch(target) => [span_at(target), next],
            Flow::IndirectJump => [Some(hub).filter(|_| !leaves_frame(function, span)), None],
            Flow::Stop => [None, None],
        };
        targets.into_iter().flatten().collect()
    };
    let mut successors: Vec<Vec<usize>> = spans.iter().enumerate().map(after).collect();
    // Jump tables are only guessed at, so the hub leads to the blocks that have no other way in.
    let mut reached = vec![false; hub + 1];
    successors.iter().flatten().for_each(|&block| reached[block] = true);
    successors.push((1..hub).filter(|&block| !reached[block]).collect());
    successors
}

/// Whether a block gives stack back, as it does before a tail call.
fn leaves_frame(function: &DecodedFunction, span: &Range<usize>) -> bool {
    let stack = function.architecture.stack_pointer();
    let mut effects = function.instructions[span.clone()].iter().flat_map(|it| &it.effects);
    effects.any(|effect| {
        matches!(*effect, Effect::Set { to, value: Expr::Sum(sum), .. }
            if to == stack && (sum.displacement > 0 || sum.base != Base::Reg(stack)))
    })
}

fn reverse_postorder(root: usize, successors: &[Vec<usize>], visited: &mut [bool]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut path = Vec::new();
    if !std::mem::replace(&mut visited[root], true) {
        path.push((root, successors[root].iter()));
    }
    while let Some((block, rest)) = path.last_mut() {
        if let Some(&next) = rest.find(|&&next| !visited[next]) {
            visited[next] = true;
            path.push((next, successors[next].iter()));
        } else {
            order.push(*block);
            path.pop();
        }
    }
    order.reverse();
    order
}
