//! Graphs that are one chain of launches.

use crate::{
    faults::{INVALID_VALUE, exports, violation},
    module::{Launch, Request},
    state::Handle,
};

/// A graph or an executable one. A node's handle is its place in the chain, from 1.
pub(crate) type Graph = Vec<Launch>;

exports! {
    state;
    call fn cuGraphCreate(graph: &mut Handle, _flags: u32) {
        *graph = state.graphs.add(Graph::new());
        Ok(())
    }
    call fn cuGraphAddKernelNode_v2(node: &mut Handle, graph: Handle, before: Option<&Handle>, count: usize, request: &Request) {
        let (launch, nodes) = (Launch::new(&mut state, request)?, state.graphs.live(graph));
        if before.filter(|_| count == 1).map_or(0, |before| *before) != nodes.len() {
            violation!("a node does not follow the one before it");
        }
        nodes.push(launch);
        *node = nodes.len();
        Ok(())
    }
    call fn cuGraphInstantiateWithFlags(executable: &mut Handle, graph: Handle, _flags: u64) {
        let nodes = state.graphs.live(graph).clone();
        *executable = state.graphs.add(nodes);
        Ok(())
    }
    call fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, request: &Request) {
        *state.graphs.live(executable).get_mut(node - 1).ok_or(INVALID_VALUE)? = Launch::new(&mut state, request)?;
        Ok(())
    }
    call fn cuGraphLaunch(executable: Handle, stream: Handle) {
        state.graphs.live(executable).clone().into_iter().try_for_each(|launch| state.enqueue(stream, launch.on(stream)))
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
