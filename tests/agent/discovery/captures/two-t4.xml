<?xml version="1.0" ?>
<nvidia_smi_log>
	<driver_version>550.54.15</driver_version>
	<cuda_version>12.4</cuda_version>
	<attached_gpus>2</attached_gpus>
	<gpu id="00000000:1A:00.0">
		<product_name>Tesla T4</product_name>
		<product_architecture>Turing</product_architecture>
		<uuid>GPU-00000001-1111-2222-3333-444444444444</uuid>
		<pci>
			<pci_device_id>1EB810DE</pci_device_id>
		</pci>
		<fb_memory_usage>
			<total>15360 MiB</total>
		</fb_memory_usage>
	</gpu>
	<gpu id="00000000:1B:00.0">
		<product_name>Tesla T4</product_name>
		<product_architecture>Turing</product_architecture>
		<uuid>GPU-00000002-1111-2222-3333-444444444444</uuid>
		<pci>
			<pci_device_id>1EB810DE</pci_device_id>
		</pci>
		<fb_memory_usage>
			<total>15360 MiB</total>
		</fb_memory_usage>
	</gpu>
</nvidia_smi_log>
