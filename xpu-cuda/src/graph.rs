//! A queue's graphs, each for one sequence of kernels.
//!
//! Making a graph costs about two launches for each node, so one is made only when its sequence comes a second time.
//! After that, a node whose arguments or sizes differ from the last run's is patched, for 0.5 µs. A graph runs only
//! once all of its nodes equal the launches that are held, so it never touches what an earlier run used. It owns no
//! memory and no module.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use xpu_core::{Result, backend::BatchCounts};

use crate::{
    batch::Part,
    context::{Context, Current},
    kernel::{FunctionId, Launch},
    loader::{Edge, Handle, NodeParameters, Shape},
    stream::Stream,
};

/// A queue keeps no more graphs than this, and no more nodes in all.
const MAX_GRAPHS: usize = 256;
const MAX_NODES: usize = 8192;
/// A graph may make way for another once this many parts have been sent without it. If the least recently used one
/// always did, a loop that is longer than the cache would rebuild every graph at every pass.
const STALE_AFTER: u64 = 1024;
/// The layers of a network give the same sequence several times in a batch, each time with its own arguments. That
/// many of those get a graph of their own, and need no patching.
const COPIES: u8 = 8;
/// Beyond this many sequences, those that have no graph are forgotten.
const MAX_SEEN: usize = 4096;

/// The hash of a sequence, and which of its copies this is.
type Key = (u64, u8);

#[derive(Default)]
pub(crate) struct Graphs {
    pub(crate) counts: BatchCounts,
    built: HashMap<Key, Graph>,
    seen: HashSet<Key>,
    /// The copy that each sequence takes next in this batch.
    next_copy: HashMap<u64, u8>,
    parts_sent: u64,
}

impl Graphs {
    pub(crate) fn begin_batch(&mut self) {
        self.next_copy.clear();
    }

    /// Launches the part as a graph if that pays, and tells whether it did. After an error, nothing has been launched.
    ///
    /// # Safety
    /// As for [`Launch::enqueue`], for each launch.
    pub(crate) unsafe fn launch(&mut self, cu: &Current<'_>, stream: &Stream, part: &Part) -> Result<bool> {
        let key = self.key(part);
        self.parts_sent += 1;
        // The graph is out of the cache while it changes, so one that is half patched by a failure is dropped.
        let (mut graph, count) = match self.built.remove(&key).filter(|graph| graph.has_kernels_of(part)) {
            Some(mut graph) => {
                let count = if graph.patch(cu, part)? { &mut self.counts.patched } else { &mut self.counts.reused };
                (graph, count)
            }
            None if self.seen.insert(key) || !self.make_room(part.launches().len()) => return Ok(false),
            None => (Graph::build(cu, &stream.context, part)?, &mut self.counts.built),
        };
        // SAFETY: the graph now holds just these launches, in order.
        unsafe { cu.cuGraphLaunch(graph.executable, stream.handle) }?;
        (*count, graph.last_used) = (*count + 1, self.parts_sent);
        self.built.insert(key, graph);
        Ok(true)
    }

    fn key(&mut self, part: &Part) -> Key {
        if self.seen.len() >= MAX_SEEN {
            self.seen.clear();
            self.next_copy.clear();
        }
        let mut hasher = DefaultHasher::new();
        part.launches().for_each(|launch| launch.function.id().hash(&mut hasher));
        let (sequence, next) = (hasher.finish(), self.next_copy.entry(hasher.finish()).or_default());
        (sequence, std::mem::replace(next, (*next + 1) % COPIES))
    }

    fn make_room(&mut self, nodes: usize) -> bool {
        let has_room = |built: &HashMap<Key, Graph>| {
            built.len() < MAX_GRAPHS
                && built.values().map(|graph| graph.nodes.len()).sum::<usize>() + nodes <= MAX_NODES
        };
        if !has_room(&self.built) {
            self.built.retain(|_, graph| self.parts_sent - graph.last_used < STALE_AFTER);
        }
        has_room(&self.built)
    }
}

fn with_node_parameters<R>(launch: &Launch<'_>, call: impl FnOnce(&NodeParameters) -> R) -> R {
    let (function, shape) = (launch.function.handle, launch.shape);
    launch.with_parameters(|parameters, extra| {
        call(&NodeParameters { function, shape, parameters, extra, unused: [Handle::NULL; 2] })
    })
}

/// A chain of launches.
struct Graph {
    /// The executable graph's nodes are named by those of the graph that it was made from, so that is kept too.
    template: Handle,
    executable: Handle,
    nodes: Vec<Node>,
    last_used: u64,
    context: Arc<Context>,
}

/// What the executable graph has for one launch.
struct Node {
    handle: Handle,
    function: FunctionId,
    shape: Shape,
    words: Box<[u64]>,
}

impl Graph {
    fn build(cu: &Current<'_>, context: &Arc<Context>, part: &Part) -> Result<Self> {
        let (mut template, mut executable) = (Handle::NULL, Handle::NULL);
        // SAFETY: the flags must be 0.
        unsafe { cu.cuGraphCreate(&mut template, 0) }?;
        let mut graph = Self { template, executable, nodes: Vec::new(), last_used: 0, context: context.clone() };
        for launch in part.launches() {
            let (mut handle, before) = (Handle::NULL, graph.nodes.last().map(|node| node.handle));
            let overlapped = before.filter(|_| launch.function.starts_early && cu.has_edge_types());
            let awaited = before.filter(|_| overlapped.is_none());
            // SAFETY: the list has the node before, if any, and the driver copies the arguments.
            with_node_parameters(&launch, |node| unsafe {
                cu.cuGraphAddKernelNode_v2(&mut handle, template, awaited.as_ref(), awaited.iter().len(), node)
            })?;
            if let Some(before) = overlapped {
                // SAFETY: both are kernels of the template with no edge between them, and the later waits for the earlier itself.
                unsafe { cu.cuGraphAddDependencies_v2(template, &before, &handle, &Edge::STARTS_EARLY, 1) }?;
            }
            graph.nodes.push(Node {
                handle,
                function: launch.function.id(),
                shape: launch.shape,
                words: launch.words.into(),
            });
        }
        // SAFETY: the template is live.
        unsafe { cu.cuGraphInstantiateWithFlags(&mut executable, template, 0) }?;
        graph.executable = executable;
        Ok(graph)
    }

    /// Rules out two sequences with one hash.
    fn has_kernels_of(&self, part: &Part) -> bool {
        self.nodes.iter().map(|node| node.function).eq(part.launches().map(|launch| launch.function.id()))
    }

    /// Tells whether any node had to change. Runs that are already enqueued keep their arguments.
    fn patch(&mut self, cu: &Current<'_>, part: &Part) -> Result<bool> {
        let mut has_changed = false;
        for (node, launch) in self.nodes.iter_mut().zip(part.launches()) {
            if node.shape != launch.shape || *node.words != *launch.words {
                // SAFETY: the node is one of the template's, and the driver copies the arguments.
                with_node_parameters(&launch, |new| unsafe {
                    cu.cuGraphExecKernelNodeSetParams_v2(self.executable, node.handle, new)
                })?;
                node.words.copy_from_slice(launch.words);
                (node.shape, has_changed) = (launch.shape, true);
            }
        }
        Ok(has_changed)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let Ok(cu) = self.context.enter() else { return };
        // SAFETY: both are ours. The driver frees a graph that is still running once it has ended, and does not wait.
        // A failure has nobody to tell.
        unsafe {
            if self.executable != Handle::NULL {
                let _ = cu.cuGraphExecDestroy(self.executable);
            }
            let _ = cu.cuGraphDestroy(self.template);
        }
    }
}
