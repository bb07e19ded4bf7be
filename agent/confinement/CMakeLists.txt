target_sources(muster_agent_core PRIVATE confiner.cc guest_home.cc private_paths.cc sandbox.cc
    shared_inputs.cc)
