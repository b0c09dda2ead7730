<system version="1">
  <cpu numaid="0" affinity="00000033">
    <pci busid="0000:01:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:04:00.0" class="0x030200" vendor="0x10de" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="80"><nvlink target="0000:03:00.0" count="4" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:03:00.0" class="0x030200" vendor="0x10de" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="80"><nvlink target="0000:04:00.0" count="4" tclass="0x030200"/></gpu>
      </pci>
      <pci busid="0000:05:00.0" class="0x020700" link_speed="16.0 GT/s PCIe" link_width="16">
        <nic><net name="mlx5_0" port="1" gdr="1"/></nic>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" affinity="0000004c">
    <pci busid="0000:81:00.0" class="0x030200" link_speed="" link_width="0"/>
    <pci busid="0000:82:00.0" class="0x020000" link_speed="5 GT/s" link_width="4">
      <nic><net name="eth0" gdr="0"/></nic>
    </pci>
  </cpu>
</system>
