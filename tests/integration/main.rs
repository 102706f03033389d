//! Integration tests of the CLI and the library. They share one binary, as each test binary links Bevy.

mod architecture;
mod command;
mod compatibility;
mod correct;
mod crown_profile;
mod crown_width;
#[cfg(feature = "render")]
mod embedding;
mod entities;
mod export;
mod figures;
mod flight;
mod growth;
mod import;
mod layering;
mod output;
mod outside;
mod provenance;
mod reconstruct;
mod sensor;
mod storage;
mod survey;
mod synth;
mod tables;
#[cfg(feature = "viewer")]
mod view;
