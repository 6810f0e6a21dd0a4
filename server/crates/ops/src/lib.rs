//! The op catalogue and its lowerings.
