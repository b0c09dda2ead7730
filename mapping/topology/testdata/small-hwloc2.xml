<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
  <object type="Machine" cpuset="0x000000ff" nodeset="0x00000003" allowed_cpuset="0x0000007f">
    <info name="HostName" value="small"/>
    <object type="Package" cpuset="0x00000033" nodeset="0x00000001" os_index="0">
      <object type="NUMANode" cpuset="0x00000033" nodeset="0x00000001" os_index="0" local_memory="17179869184"/>
      <object type="L3Cache" cpuset="0x00000033" nodeset="0x00000001" cache_size="8388608" depth="3" cache_type="0">
        <object type="L1Cache" cpuset="0x00000011" nodeset="0x00000001" cache_size="32768" depth="1" cache_type="1">
          <object type="L1iCache" cpuset="0x00000011" nodeset="0x00000001" cache_size="32768" depth="1" cache_type="2">
            <object type="Core" cpuset="0x00000011" nodeset="0x00000001">
              <object type="PU" cpuset="0x00000001" nodeset="0x00000001" os_index="0"/>
              <object type="PU" cpuset="0x00000010" nodeset="0x00000001" os_index="4"/>
            </object>
          </object>
        </object>
        <object type="L1Cache" cpuset="0x00000022" nodeset="0x00000001" cache_size="32768" depth="1" cache_type="1">
          <object type="L1iCache" cpuset="0x00000022" nodeset="0x00000001" cache_size="32768" depth="1" cache_type="2">
            <object type="Core" cpuset="0x00000022" nodeset="0x00000001">
              <object type="PU" cpuset="0x00000002" nodeset="0x00000001" os_index="1"/>
              <object type="PU" cpuset="0x00000020" nodeset="0x00000001" os_index="5"/>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-05]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:00:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="Bridge" bridge_type="1-1" pci_busid="0000:01:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:02:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" pci_busid="0000:04:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
                <object type="OSDev" name="cuda1" osdev_type="1"/>
                <object type="OSDev" name="nvml1" osdev_type="1" gp_index="101">
                  <info name="GPUModel" value="Example GPU"/>
                  <info name="NVIDIAUUID" value="GPU-1"/>
                </object>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:02:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" pci_busid="0000:03:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
                <object type="OSDev" name="cuda0" osdev_type="1"/>
                <object type="OSDev" name="nvml0" osdev_type="1" gp_index="100">
                  <info name="GPUModel" value="Example GPU"/>
                  <info name="NVIDIAUUID" value="GPU-0"/>
                </object>
              </object>
            </object>
            <object type="Bridge" bridge_type="1-1" pci_busid="0000:02:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0207 [15b3:101b] [0000:0000] a1" pci_link_speed="31.507692">
                <object type="OSDev" name="mlx5_0" osdev_type="3"/>
                <object type="OSDev" name="ib0" osdev_type="2"/>
              </object>
            </object>
          </object>
        </object>
        <object type="PCIDev" pci_busid="0000:00:03.0" pci_type="0300 [1a03:2000] [0000:0000] a1" pci_link_speed="31.507692">
          <object type="OSDev" name="card0" osdev_type="1"/>
        </object>
      </object>
    </object>
    <object type="Package" cpuset="0x000000cc" nodeset="0x00000002" os_index="1">
      <object type="NUMANode" cpuset="0x000000cc" nodeset="0x00000002" os_index="1" local_memory="17179869184"/>
      <object type="L3Cache" cpuset="0x000000cc" nodeset="0x00000002" cache_size="8388608" depth="3" cache_type="0">
        <object type="L1Cache" cpuset="0x00000044" nodeset="0x00000002" cache_size="32768" depth="1" cache_type="1">
          <object type="L1iCache" cpuset="0x00000044" nodeset="0x00000002" cache_size="32768" depth="1" cache_type="2">
            <object type="Core" cpuset="0x00000044" nodeset="0x00000002">
              <object type="PU" cpuset="0x00000004" nodeset="0x00000002" os_index="2"/>
              <object type="PU" cpuset="0x00000040" nodeset="0x00000002" os_index="6"/>
            </object>
          </object>
        </object>
        <object type="L1Cache" cpuset="0x00000088" nodeset="0x00000002" cache_size="32768" depth="1" cache_type="1">
          <object type="L1iCache" cpuset="0x00000088" nodeset="0x00000002" cache_size="32768" depth="1" cache_type="2">
            <object type="Core" cpuset="0x00000088" nodeset="0x00000002">
              <object type="PU" cpuset="0x00000008" nodeset="0x00000002" os_index="3"/>
              <object type="PU" cpuset="0x00000080" nodeset="0x00000002" os_index="7"/>
            </object>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-82]">
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:80:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:20b5] [0000:0000] a1" pci_link_speed="31.507692">
            <object type="OSDev" name="cuda2" osdev_type="1"/>
            <object type="OSDev" name="nvml2" osdev_type="1" gp_index="102">
              <info name="GPUModel" value="Example GPU"/>
              <info name="NVIDIAUUID" value="GPU-2"/>
            </object>
          </object>
        </object>
        <object type="Bridge" bridge_type="1-1" pci_busid="0000:80:02.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" pci_busid="0000:82:00.0" pci_type="0200 [8086:1521] [0000:0000] a1" pci_link_speed="2.000000">
            <object type="OSDev" name="eth0" osdev_type="2"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="OSDev" nbobjs="3" name="NVLinkBandwidth" indexing="gp">
    <indexes>100 101 102 </indexes>
    <u64values>1000000 100000 0 100000 </u64values>
    <u64values>1000000 0 0 0 1000000 </u64values>
  </distances2>
</topology>
