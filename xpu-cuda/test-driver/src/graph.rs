//! Graphs that are one chain of launches.

use crate::{
    faults::{INVALID_VALUE, exports, violation},
    module::{Launch, Request},
    state::Handle,
};

/// A graph or an executable one. A node's handle is its place in the chain, from 1.
#[derive(Clone, Default)]
pub(crate) struct Graph {
    nodes: Vec<Launch>,
    /// Each leads from a node to the next.
    edges: usize,
}

impl Graph {
    fn link(&mut self, from: Handle, to: Handle) {
        if [from, to] != [self.edges + 1, self.edges + 2] || to != self.nodes.len() {
            violation!("a node does not follow the one before it");
        }
        self.edges += 1;
    }
}

exports! {
    state;
    call fn cuGraphCreate(graph: &mut Handle, _flags: u32) {
        *graph = state.graphs.add(Graph::default());
        Ok(())
    }
    call fn cuGraphAddKernelNode_v2(node: &mut Handle, graph: Handle, before: Option<&Handle>, count: usize, request: &Request) {
        let (launch, graph) = (Launch::new(&mut state, request)?, state.graphs.live(graph));
        graph.nodes.push(launch);
        *node = graph.nodes.len();
        before.filter(|_| count == 1).into_iter().for_each(|&before| graph.link(before, *node));
        Ok(())
    }
    call fn cuGraphAddDependencies_v2(graph: Handle, from: &Handle, to: &Handle, edge: &[u8; 8], _count: usize) {
        let graph = state.graphs.live(graph);
        graph.link(*from, *to);
        match edge {
            [0, 0, 0, ..] => Ok(()),
            [1, 0, 1, 0, 0, 0, 0, 0] => {
                graph.nodes[to - 1].starts_early = true;
                Ok(())
            }
            _ => Err(INVALID_VALUE),
        }
    }
    call fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, _flags: u64) {
        let graph = state.graphs.live(graph).clone();
        if graph.edges + 1 < graph.nodes.len() {
            violation!("a graph is not one chain");
        }
        *executable = state.graphs.add(graph);
        Ok(())
    }
    call fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, request: &Request) {
        let new = Launch::new(&mut state, request)?;
        state.graphs.live(executable).nodes.get_mut(node - 1).ok_or(INVALID_VALUE)?.line = new.line;
        Ok(())
    }
    call fn cuGraphLaunch(executable: Handle, stream: Handle) {
        state.graphs.live(executable).nodes.clone().into_iter().try_for_each(|launch| state.enqueue(stream, launch.on(stream)))
    }
    release fn cuGraphExecDestroy(executable: Handle) {
        state.graphs.destroy(executable);
        Ok(())
    }
    release fn cuGraphDestroy(graph: Handle) {
        state.graphs.destroy(graph);
        Ok(())
    }
}
