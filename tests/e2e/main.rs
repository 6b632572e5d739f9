//! The operator as shipped: in the cluster, under its own RBAC, on real kubelets.

#![allow(clippy::unwrap_used)]

mod add_ons;
mod adoption;
mod budget;
mod crowding;
mod custody;
mod drains;
mod drift;
mod etcd;
mod etcd_releases;
mod fallback;
mod inputs;
mod install;
mod kubeadm;
mod kubeadm_upgrade;
mod lab;
mod live;
mod machines;
mod matrix;
mod monitoring;
mod odd_nodes;
mod overlay;
mod probes;
mod reading;
mod refusals;
mod registry;
mod restore;
mod rollout;
mod stand_in;
mod teams;
mod tutorial;
mod upgrade;
mod verdicts;
