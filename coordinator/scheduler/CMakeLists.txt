# Needs neither Protocol Buffers nor gRPC.
add_library(muster_scheduler STATIC
    account.cc blockers.cc books.cc clearing.cc described_node.cc excess.cc explain.cc fleet.cc
    forecast.cc hint.cc layout.cc membership.cc pass.cc pass_elastic.cc pass_excess.cc pass_moves.cc
    pass_order.cc pass_reserve.cc pass_rights.cc pass_room.cc policy.cc pools.cc queue.cc running.cc
    schedule.cc search.cc software.cc speed.cc suitability.cc topology.cc usage.cc view.cc)
target_link_libraries(muster_scheduler PUBLIC muster_base muster_requirements)
